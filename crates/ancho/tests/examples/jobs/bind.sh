#!/bin/sh
# Serves a zone, and answers over UDP and TCP. It asks no other server anything.
cat >named.conf <<END
options {
    directory "$PWD"; pid-file none; session-keyfile none;
    listen-on port $PORT { 127.0.0.1; }; listen-on-v6 { none; };
    recursion no; dnssec-validation no; notify no;
};
controls { };
zone "example.test" { type primary; file "zone"; };
END
cat >zone <<'END'
@ 60 SOA www admin 1 60 60 60 60
@ 60 NS www
www 60 A 192.0.2.7
END
: >log
/usr/sbin/named -g -4 -n 1 -c named.conf 2>log &
trap 'kill $!; wait; cat log >&2' EXIT
until grep -q 'running$' log; do
    kill -0 $!
    sleep 0.1
done
dig -r @127.0.0.1 -p "$PORT" +short www.example.test
dig -r @127.0.0.1 -p "$PORT" +short +tcp example.test SOA
