//! Ways in which a script might try to get more than its contracts give.

use ancho_testkit::scene;

use crate::{blames, call, gives, script};

#[test]
fn crossing_a_contract_again_shows_no_hidden_name_to_a_predicate() {
    let t = scene!();
    t.put("folder/public", "");
    t.put("folder/secret", "");
    t.put(
        "spy.cap",
        r#"#lang shill/cap
        provide watch : {seen : wallet?, d : dir?}
          -> {watched <- seen : dir/c(+contents only (fun (name) put(seen, "names", name)))};
        watch = fun (seen, d) d;"#,
    );
    let attempt = |contract: &str| {
        let cap = format!(
            r#"require "spy.cap";
            provide main : {{again : any, seen : wallet?, d : {contract}}} -> any;
            main = fun (again, seen, d)
              if again then again(false, seen, watch(seen, d)) else {{ contents(d); get(seen, "names") }};"#
        );
        script(
            &t,
            &cap,
            r#"main(main, create-wallet(), open-dir("folder"))"#,
        )
    };
    gives(attempt("dir/c(+contents)"), r#"["public", "secret"]"#);
    gives(
        attempt(r#"dir/c(+contents only "public")"#),
        r#"["public"]"#,
    );
}

#[test]
fn a_failed_connection_does_not_stand_in_for_bind() {
    let t = scene!();
    // Nothing can listen on port 0, and the attempt leaves the socket a port of its own.
    let body = r#"s = create-socket(net, af-inet, sock-stream);
        socket-connect(s, "127.0.0.1", 0);
        socket-listen(s)"#;
    let contract = "socket-factory/c(+permissions {+connect, +listen})";
    blames(
        call(&t, &[("net", contract, "socket-factory")], body),
        "lib.cap",
    )
    .complains("+bind");
}

#[test]
fn filling_a_wallet_tells_no_path() {
    let t = scene!();
    t.put("hidden-name/tool", "");
    let body = r#"populate-native-wallet(w, d, "", "", pipes, extras = [["tool", ["tool"]]]);
        wallet-keys(first(get(w, "extras")))"#;
    let parameters = [
        (
            "d",
            "dir/c(+lookup, +read-symlink)",
            r#"open-dir("hidden-name")"#,
        ),
        ("w", "wallet?", "create-wallet()"),
        ("pipes", "pipe-factory?", "pipe-factory"),
    ];
    let keys = call(&t, &parameters, body).succeeds();
    assert!(
        keys.contains("tool") && !keys.contains("hidden-name"),
        "{keys}"
    );
}

#[test]
fn another_modules_chdir_grants_its_directory_to_no_program() {
    let t = scene!();
    t.put("folder/secret", "hidden");
    let cap = r#"provide enter : {d : dir/c(+chdir, +lookup, +read)} -> any; enter = chdir;
        provide show : {tools : native-wallet/c, extra : list?, out : file?} -> any;
        show = fun (tools, extra, out) pkg-native("cat", tools)(["secret"], extra = extra, stdout = out);"#;
    let main = r#"d = open-dir("folder"); enter(d);
        show(system-wallet(), [d], stdout); show(system-wallet(), [], stdout);"#;
    assert_eq!(script(&t, cap, main).exits(1).stdout, "hidden0\n1\n");
}
