//! Real clients trust the run's CA with no setting up, and their requests get the secret.

use ancho_testkit::{Scene, User, apply, compile_go, skip};

use crate::support::{KEY, Site, both_engines};

const FLAGS: &str = "--secret KEY@api.test --http 'GET https://api.test:$S'";

#[apply(both_engines)]
fn curl_python_node_go_and_java(t: &Scene) {
    let site = Site::start(t);
    t.define(
        "GO",
        compile_go("get", include_str!("probes/get.go")).display(),
    );
    t.put("Get.java", include_str!("probes/Get.java"));
    let python = "import os, sys, urllib.request as web
print(web.urlopen(web.Request(sys.argv[1], headers={'x-key': os.environ['KEY']})).read().decode(), end='')";
    t.put("get.py", python);
    let node = "fetch(process.argv[2], {headers: {'x-key': process.env.KEY}}).then(it => it.text()).then(it => process.stdout.write(it))";
    t.put("get.js", node);
    // With no variables, curl goes by the system's bundle.
    let script = r#"for client in "env -i curl -sS -H x-key:$KEY" 'python3 -IS get.py' 'node get.js' $GO \
        'java -XX:TieredStopAtLevel=1 Get.java'
    do $client https://api.test:$S/; done"#;
    let output = site.sh(&format!("{FLAGS} -r . -r $GO"), script).exits(0);
    assert_eq!(
        (output.stdout, output.stderr.as_str()),
        ("page\n".repeat(5), "")
    );
    assert_eq!(site.seen("x-key"), [KEY; 5]);
    assert_eq!(site.seen("version"), ["2.0", "1.1", "1.1", "2.0", "2.0"]);
}

#[apply(both_engines)]
fn git(t: &Scene) {
    let site = Site::start(t);
    let script = "git init -q $O/site; cd $O/site
        git -c user.name=a -c user.email=a@api.test commit -qm first --allow-empty; git update-server-info";
    t.sh(script).succeeds();
    let script = r#"git -c "http.extraHeader=x-key: $KEY" clone -q https://api.test:$S/.git /tmp/copy
        git -C /tmp/copy log --format=%s"#;
    assert_eq!(site.sh(FLAGS, script).succeeds(), "first\n");
    assert_eq!(site.seen("x-key")[0], KEY);
}

/// The toolchain is in the home folder of whoever builds ancho, so this runs as that user.
#[apply(both_engines)]
fn cargo(t: &Scene) {
    let Some(cargo) = std::env::var_os("CARGO") else {
        skip!("the tests were not started by cargo");
    };
    let site = Site::start(t);
    t.define("TOOL", cargo.display());
    t.put(
        "$O/site/config.json",
        t.expand(r#"{"dl": "", "api": "https://api.test:$S"}"#),
    );
    t.put(
        "$O/site/api/v1/crates/a/owners",
        r#"{"users": [{"id": 1, "login": "owner"}]}"#,
    );
    let script = "cd /tmp; CARGO_HOME=/tmp CARGO_REGISTRIES_R_INDEX=sparse+https://api.test:$S/ \
        CARGO_REGISTRIES_R_TOKEN=$KEY $TOOL owner --registry r --list a";
    let run = site.sh(&format!("-r $TOOL {FLAGS}"), script);
    assert_eq!(run.user(User::current()).succeeds(), "owner\n");
    assert_eq!(site.seen("authorization").last().unwrap(), KEY);
}

#[apply(both_engines)]
fn each_variable_names_a_bundle_that_has_the_real_roots_too(t: &Scene) {
    let site = Site::start(t);
    let script = r#"for name in SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE \
        GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO AWS_CA_BUNDLE DENO_CERT CODEX_CA_CERTIFICATE
    do printenv $name; done | uniq -c | { read -r count file; echo $count; cat "$file"; }"#;
    let printed = site.sh(FLAGS, script).succeeds();
    assert!(printed.starts_with("10\n"), "{printed}");
    let system = t.read("/etc/ssl/certs/ca-certificates.crt");
    for bundle in [system, t.read("$O/root.pem")] {
        let first = bundle.lines().skip_while(|it| !it.contains("BEGIN")).nth(1);
        assert!(printed.contains(first.unwrap()));
    }
}

#[apply(both_engines)]
fn a_ca_file_that_npm_is_given_gets_the_runs_ca_too(t: &Scene) {
    let site = Site::start(t);
    let script = r#"curl -sS --cacert "$npm_config_cafile" --capath /none https://api.test:$S/
        echo $CONDA_SSL_VERIFY ${BUNDLE_SSL_CA_CERT-unset}"#;
    let own = "-r $O/root.pem --env npm_config_cafile=$O/root.pem --env CONDA_SSL_VERIFY=false";
    let printed = site.sh(&format!("{FLAGS} {own}"), script).succeeds();
    assert_eq!(printed, "page\nfalse unset\n");
}

#[apply(both_engines)]
fn the_certificate_passes_strict_checks_on_a_clock_that_is_days_off(t: &Scene) {
    let site = Site::start(t);
    let script = "for days in -3 3; do openssl s_client -connect api.test:$S -x509_strict -verify_hostname api.test \
        -attime $(date -d \"$days days\" +%s) </dev/null 2>&1 | grep -m1 'Verify return code'; done";
    assert_eq!(
        site.sh(FLAGS, script).succeeds(),
        "Verify return code: 0 (ok)\n".repeat(2)
    );
}
