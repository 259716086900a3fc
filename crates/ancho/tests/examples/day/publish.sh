#!/bin/sh
# publish.sh URL: fills the working directory with registries for npm, pip, cargo and Go, to be
# served at URL. Each has one package, `five`.
set -eu
url=$1

mkdir -p npm/package
echo 'module.exports = 5;' >npm/package/index.js
echo 'Packages do ship these.' >npm/package/.env
package='"name": "five", "version": "1.0.0"'
echo "{$package}" >npm/package/package.json
tar czf npm/five.tgz -C npm package
sum=$(sha1sum <npm/five.tgz | cut -d' ' -f1)
dist="{\"tarball\": \"$url/npm/five.tgz\", \"shasum\": \"$sum\"}"
echo "{\"name\": \"five\", \"dist-tags\": {\"latest\": \"1.0.0\"},
    \"versions\": {\"1.0.0\": {$package, \"dist\": $dist}}}" >npm/five

mkdir -p pypi/five wheel/five-1.0.dist-info
(
    cd wheel
    echo 'FIVE = 5' >five.py
    echo 'As certifi does.' >cacert.pem
    printf 'Metadata-Version: 2.1\nName: five\nVersion: 1.0\n' >five-1.0.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >five-1.0.dist-info/WHEEL
    printf '%s,,\n' five.py cacert.pem five-1.0.dist-info/RECORD >five-1.0.dist-info/RECORD
    python3 -m zipfile -c ../pypi/five/five-1.0-py3-none-any.whl ./*
)

mkdir -p cargo/fi/ve cargo/five-1.0.0/src
printf '[package]\nname = "five"\nversion = "1.0.0"\n' >cargo/five-1.0.0/Cargo.toml
echo 'pub const FIVE: u8 = 5;' >cargo/five-1.0.0/src/lib.rs
tar czf cargo/five.crate -C cargo five-1.0.0
sum=$(sha256sum <cargo/five.crate | cut -d' ' -f1)
echo "{\"dl\": \"$url/cargo/{crate}.crate\"}" >cargo/config.json
echo "{\"name\": \"five\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$sum\"}" >cargo/fi/ve/five

module=example.org/five
mkdir -p "go/$module/@v" "$module@v1.0.0"
echo "module $module" | tee "$module@v1.0.0/go.mod" >"go/$module/@v/v1.0.0.mod"
printf 'package five\nconst Five = 5\n' >"$module@v1.0.0/five.go"
echo v1.0.0 >"go/$module/@v/list"
echo '{"Version": "v1.0.0"}' >"go/$module/@v/v1.0.0.info"
python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for file in sys.argv[2:]:
        archive.write(file)' "go/$module/@v/v1.0.0.zip" "$module@v1.0.0"/*
