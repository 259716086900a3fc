//! What the user's own settings name comes along, if it is harmless.

use ancho_testkit::{SYSTEM_PATH, Scene, apply, each_engine, scene};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

#[apply(each_engine)]
fn a_companys_authority_is_trusted(t: &Scene) {
    let port = t.free_port("PORT");
    let make = "cd $O && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -keyout key -out ca.crt -subj /CN=test -addext subjectAltName=IP:127.0.0.1 2>/dev/null &&
        mkdir trusted && cp ca.crt key trusted && openssl rehash trusted 2>/dev/null; cat key ca.crt >both";
    t.sh(make).succeeds();
    let serve = "openssl s_server -www -accept 127.0.0.1:$PORT -cert $O/ca.crt -key $O/key";
    let _server = t.command(serve).spawn();
    ancho_testkit::eventually("the server listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let fetch = "openssl s_client -verify_return_error -connect 127.0.0.1:$PORT </dev/null >&2 &&
        ! cat $O/key $O/trusted/key $O/both";
    let run = || t.run_sh("--connect https://127.0.0.1:$PORT/page", fetch);
    run().fails();
    for (name, path) in [
        ("SSL_CERT_FILE", "$O/ca.crt"),
        ("SSL_CERT_DIR", "$O/trusted"),
    ] {
        assert_eq!(run().env(name, t.path(path)).succeeds(), "");
    }
    run().env("SSL_CERT_FILE", t.path("$O/both")).fails();
}

#[test]
fn only_certificates_come_and_only_with_a_use() {
    let t = scene!();
    t.put("$O/ca.crt", CERTIFICATE);
    t.put("$O/secret", "hidden");
    t.command("ln -s $O/ca.crt planted").succeeds();
    let read = |flags: &str, path: &str| {
        let run = t.run_sh(flags, &format!("cat {path}"));
        run.env("NODE_EXTRA_CA_CERTS", t.path(path)).output().stdout
    };
    assert_eq!(read("--connect 127.0.0.1:9", "$O/ca.crt"), CERTIFICATE);
    assert_eq!(read("--env NODE_EXTRA_CA_CERTS", "$O/ca.crt"), CERTIFICATE);
    assert_eq!(read("", "$O/ca.crt"), "");
    assert_eq!(read("--connect 127.0.0.1:9", "$O/secret"), "");
    assert_eq!(read("--connect 127.0.0.1:9 -w .", "$W/planted"), "");
}

#[test]
fn the_time_zone_the_locale_and_the_terminal_are_as_outside() {
    let t = scene!();
    let make = "mkdir -p $O/zones/Etc $O/locales $O/terminfo/m && cd $O &&
        cp /usr/share/zoneinfo/Asia/Tokyo zones/Mine && cp /usr/share/zoneinfo/Etc/UTC zones/Etc &&
        cp -r /usr/lib/locale/C.utf8 locales/mine.UTF-8 && cp /lib/terminfo/x/xterm terminfo/m/mine";
    t.sh(make).succeeds();
    for (variables, job, expected) in [
        ("TZ=:$O/zones/Mine", "date -d @0 +%H", "09\n"),
        ("TZDIR=$O/zones TZ=Mine", "date -d @0 +%H", "09\n"),
        (
            "LOCPATH=$O/locales LANG=mine.UTF-8",
            "locale charmap",
            "UTF-8\n",
        ),
        ("TERMINFO=$O/terminfo TERM=mine", "tput colors", "8\n"),
    ] {
        for prefix in ["", "$RUN --"] {
            let run = t.sh(&format!("{variables} {prefix} {job}"));
            assert_eq!(run.succeeds(), expected, "{variables} {prefix}");
        }
    }
    t.put("$O/secret", "hidden");
    let posing =
        "TZ=$O/secret TZDIR=$O LOCPATH=$O/.. LOCALE_ARCHIVE=$O/secret $RUN -- cat $O/secret";
    assert_eq!(t.sh(posing).fails().stdout, "");
}

#[test]
fn a_runpath_may_hold_lib_and_platform() {
    let t = scene!();
    t.put("five.c", "int five(void) { return 5; }");
    t.put(
        "main.c",
        "int five(void); int main(void) { return five(); }",
    );
    let build = r#"cc -shared -fPIC five.c -o libfive.so && mkdir -p $O/bin &&
        cc main.c -L. -lfive -Wl,-rpath,'${ORIGIN}/../$LIB/$PLATFORM' -o $O/bin/five &&
        folder=$(LD_DEBUG=libs $O/bin/five 2>&1 | grep -m1 RUNPATH | sed 's/.*[:=]//; s/\t.*//') &&
        mkdir -p $folder && mv libfive.so $folder"#;
    t.sh(build).succeeds();
    t.command("$O/bin/five").exits(5);
    t.run("-- $O/bin/five").exits(5);
}

#[test]
fn mirrors_come_along_without_their_tokens() {
    let t = scene!();
    t.put("$O/ca.crt", CERTIFICATE);
    let npmrc = "\u{feff}registry = http://mirror.test/npm/\r\n@corp:registry=http://corp.test/\r\n\
        @paid:registry=http://me:hunter2@paid.test/\r\n//corp.test/:_authToken=hunter2\r\n\
        _auth=hunter2\r\ncafile=\"$O/ca.crt\"\r\n";
    t.put("$H/.npmrc", t.expand(npmrc));
    let pip = "[global]\nindex-url = http://mirror.test/simple\nextra-index-url =\n  http://a.test/\n  \
        http://b.test/\ncert = $O/ca.crt\n";
    t.put("$H/.config/pip/pip.conf", t.expand(pip));
    t.put("own/.npmrc", "registry=http://own.test/");
    t.put("own/package.json", "{}");
    let script = "npm config get registry @corp:registry; (cd own; npm config get registry)
        echo $PIP_INDEX_URL $PIP_EXTRA_INDEX_URL; cat $PIP_CERT $npm_config_cafile
        env | cat - $npm_config_globalconfig $H/.npmrc | grep hunter2; true";
    let run = t.run_sh("-p dev", script);
    let run = run.env("GOPROXY", "http://me:hunter2@go.test");
    let expected = "registry=http://mirror.test/npm/\n@corp:registry=http://corp.test/\n\
        http://own.test/\nhttp://mirror.test/simple http://a.test/ http://b.test/\n";
    assert_eq!(
        run.succeeds(),
        [expected, CERTIFICATE, CERTIFICATE].concat()
    );
}

#[apply(each_engine)]
fn dev_masks_secrets_and_not_templates_or_packages(t: &Scene) {
    let secrets = [
        ".env",
        ".env.local",
        "app/.env",
        "deploy/id_rsa",
        "tls/server.key",
    ];
    let others = [".env.example", "node_modules/a/.env", "pkg/testdata/a.pem"];
    for file in secrets.iter().chain(&others) {
        t.put(file, format!("{file}\n"));
    }
    let script = format!("cat {} {}", secrets.join(" "), others.join(" "));
    let shown = others.join("\n") + "\n";
    assert_eq!(t.run_sh("-p dev", &script).succeeds(), shown);
    let wider = t.run_sh("-p dev --unmask tls --unmask '*.local'", &script);
    assert_eq!(
        wider.succeeds(),
        format!(".env.local\ntls/server.key\n{shown}")
    );
    let own = t.run_sh("-p dev --mask .env.example", "cat .env.example");
    assert_eq!(own.succeeds(), "");

    // Nothing is unmasked by being given a spared name.
    let smuggle = "exec 2>/dev/null; touch node_modules/a/new.pem; ln .env node_modules/hard
        ln -s ../.env node_modules/soft; perl -e 'rename $_, qq(node_modules/$_) for qw(app .env);
        rename qw(tls vendor); rename qw(.env.local .env.sample)'
        cat node_modules/hard node_modules/soft node_modules/.env node_modules/app/.env vendor/* .env.sample";
    assert_eq!(t.run_sh("-p dev", smuggle).fails().stdout, "");
    assert!(t.exists("node_modules/a/new.pem") && t.exists("app/.env"));
    assert!(t.sh(smuggle).output().stdout.contains("server.key"));
}

#[apply(each_engine)]
fn tools_of_homebrew_conda_and_pipx_are_found(t: &Scene) {
    let reads = |file: &str| format!("#!/bin/sh\ncat {}\n", t.expand(file));
    t.put_program("$O/brew/Cellar/a/1/bin/a", reads("$O/brew/opt/b/data"));
    t.put("$O/brew/Cellar/b/1/data", "brew\n");
    t.put_program("$H/conda/bin/python3", reads("$H/conda/ssl/cert.pem"));
    t.put("$H/conda/ssl/cacert.pem", "conda\n");
    t.put_program(
        "$H/pipx/bin/pre-commit",
        reads("$H/pipx/lib/a $H/.cache/pre-commit/repo1/a"),
    );
    t.put("$H/pipx/lib/a", "pipx\n");
    t.put("$H/.cache/pre-commit/repo1/a", "hook\n");
    for private in [
        "$O/brew/etc/my.cnf",
        "$H/conda/.condarc",
        "$H/.cache/pre-commit/patch1",
    ] {
        t.put(private, "hunter2");
    }
    let link = "mkdir -p $O/brew/bin $O/brew/opt $H/conda/conda-meta $H/.local/bin &&
        ln -s ../Cellar/a/1/bin/a $O/brew/bin && ln -s ../Cellar/b/1 $O/brew/opt/b &&
        ln -s cacert.pem $H/conda/ssl/cert.pem && touch $H/pipx/pyvenv.cfg &&
        ln -s $H/pipx/bin/pre-commit $H/.local/bin";
    t.sh(link).succeeds();
    let script = "a; python3; pre-commit; cat $O/brew/etc/my.cnf $H/conda/.condarc $H/.cache/pre-commit/patch1";
    let path = t.expand(&format!(
        "$O/brew/bin:$H/conda/bin:$H/.local/bin:{SYSTEM_PATH}"
    ));
    let run = t.run_sh("-p python -w .", script).env("PATH", path);
    let run = run.env("HOMEBREW_PREFIX", t.path("$O/brew"));
    assert_eq!(run.fails().stdout, "brew\nconda\npipx\nhook\n");
}

#[apply(each_engine)]
fn wrappers_find_what_they_have_downloaded_outside(t: &Scene) {
    let gradle = "wrapper/dists/gradle-8-bin/hash";
    t.put(&format!("$H/.gradle/{gradle}/gradle-8/lib"), "gradle\n");
    t.put(&format!("$H/.gradle/{gradle}/gradle-8-bin.zip.ok"), "");
    t.put(&format!("$H/.gradle/{gradle}/gradle-8-bin.zip.lck"), "");
    t.put("$H/.m2/wrapper/dists/maven-3/hash/lib", "maven\n");
    t.put("$H/.cache/node/corepack/v1/pnpm/9/lib", "corepack\n");
    let script = format!(
        "set -e; cd $GRADLE_USER_HOME/{gradle}; : >gradle-8-bin.zip.lck; test -f gradle-8-bin.zip.ok
        set -- gradle-8/lib $MAVEN_USER_HOME/wrapper/dists/maven-3/hash/lib $COREPACK_HOME/v1/pnpm/9/lib
        for file; do (echo poison >$file) || cat $file; done; mkdir -p $COREPACK_HOME/v1/pnpm/10"
    );
    for _ in 0..2 {
        let run = t.run_sh("-p java -p node -w .", &script);
        assert_eq!(run.succeeds(), "gradle\nmaven\ncorepack\n");
    }
}
