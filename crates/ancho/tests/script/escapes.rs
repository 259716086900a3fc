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
