//! Each form of contract: what passes it, and whom a violation blames.

use ancho_testkit::{Cmd, Scene, scene};

use crate::{ambient, blames, gives, script};

/// `lib.cap` provides `f` under `contract`, and `user.cap` runs `usage` with `d` and `w` at hand.
fn cross(t: &Scene, contract: &str, f: &str, usage: &str) -> Cmd {
    t.put("d/file", "text");
    drop(script(t, &format!("provide f : {contract};\nf = {f};"), ""));
    let user = format!(
        "#lang shill/cap\nrequire \"lib.cap\";\nprovide use : any;\nuse = fun (d, w) format(\"~v\", {{ {usage} }});"
    );
    t.put("user.cap", user);
    ambient(
        t,
        r#"require "user.cap"; use(open-dir("d"), create-wallet())"#,
    )
}

/// Each line is a contract, a value for it, a use, and the result or the party to blame.
fn check(table: &str) {
    let t = scene!();
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let [contract, f, usage, outcome] = line.split(" ## ").collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        println!("{line}");
        let command = cross(&t, contract, f, usage);
        if outcome.ends_with(".cap") {
            drop(blames(command, outcome))
        } else {
            gives(command, outcome)
        }
    }
}

#[test]
fn flat_contracts() {
    check(
        r#"
        integer? ## 1 ## f ## 1
        integer? ## "a" ## 1 ## lib.cap
        {x : fun (n) n > 1} -> void ## fun (x) x ## f(2) ## 2
        {x : fun (n) n > 1} -> void ## fun (x) x ## f(1) ## user.cap
        "yes" -> any ## fun (x) x ## f("no") ## user.cap
        any/c -> none/c ## fun (x) x ## f(1) ## lib.cap
        -> any ## fun () values(1, 2) ## vals a, b = f(); b ## 2
    "#,
    );
}

#[test]
fn combinators() {
    check(
        r#"
        and/c(integer?, positive?) -> any ## fun (x) x ## f(0) ## user.cap
        is_dir && readonly -> any ## fun (x) contents(x) ## f(d) ## ["file"]
        is_dir && readonly -> any ## fun (x) create-file(x, "a") ## f(d) ## lib.cap
        dir(+stat) ∨ file(+read) -> any ## fun (x) read(x) ## f(lookup(d, "file")) ## #"text"
        dir(+stat) ∨ file(+read) -> any ## fun (x) size(x) ## f(lookup(d, "file")) ## lib.cap
        or/c(dir/c(), string?) -> any ## fun (x) x ## f(1) ## user.cap
        listof(integer?) -> any ## fun (x) x ## f([1, "a"]) ## user.cap
        listof(dir/c(+path)) -> any ## fun (x) contents(first(x)) ## f([d]) ## lib.cap
        -> non-empty-listof(any/c) ## fun () [] ## f() ## lib.cap
        list/c(string?, dir/c()) -> any ## fun (x) first(x) ## f(["a", d]) ## "a"
        list/c(string?, dir/c()) -> any ## fun (x) x ## f(["a"]) ## user.cap
        maybe/c(timeout/c) -> any ## fun (x) x ## f(0) ## user.cap
    "#,
    );
}

#[test]
fn capability_contracts() {
    check(
        r#"
        file/c(+read) -> any ## fun (x) 1 ## f(d) ## user.cap
        dir/c(+path) -> any ## fun (x) contents(x) ## f(d) ## lib.cap
        any/c -> dir/c(+path) ## fun (x) x ## contents(f(d)) ## user.cap
        dir/c(+path) -> dir/c(+contents) ## fun (x) x ## contents(f(d)) ## lib.cap
        file/c(+append) -> any ## fun (x) fwrite(x, "~a", 1) ## f(create-file(d, "a")); read(lookup(d, "a")) ## #"1"
        file/c(+read) -> any ## fun (x) fwrite(x, "") ## f(lookup(d, "file")) ## lib.cap
        (fun (p) dir/c(+contents only p))("none") -> any ## fun (x) contents(x) ## f(d) ## []
        create-with-full-privileges/c -> any ## fun (x) perms(create-file(create-dir(x, "b"), "c")) > 0 ## f(d) ## true
        create-with-full-privileges/c -> any ## fun (x) lookup(x, "file") ## f(d) ## lib.cap
    "#,
    );
}

#[test]
fn function_contracts() {
    check(
        r#"
        {a : integer?} -> any ## 5 ## 1 ## lib.cap
        {a : integer?} -> any ## fun (a, b) a ## 1 ## lib.cap
        {a : integer?} -> any ## fun (a) a ## f(1, 2) ## user.cap
        {a : integer?} -> {r : string?} ## fun (a) a ## f(1) ## lib.cap
        +rest {r : listof(integer?)} +optional {k : string?} -> any ## fun (k = "", r ...) [k, r] ## f(1, 2, k = "a") ## ["a", [1, 2]]
        +optional {k : string?} -> any ## fun (k = "") k ## f(k = 1) ## user.cap
        -> any ## fun (k = "") k ## f(k = 1) ## user.cap
        +rest {r : listof(integer?)} -> any ## fun r ... r ## f(1, "a") ## user.cap
        {a : any/c} -> {b : integer?} -> any ## fun (a) fun (b) b ## f(1)("a") ## user.cap
    "#,
    );
}

#[test]
fn higher_order_contracts_swap_roles() {
    check(
        r#"
        {k : integer? -> string?} -> any ## fun (k) k(1) ## f(number->string) ## "1"
        {k : integer? -> string?} -> any ## fun (k) k("a") ## f(fun (x) x) ## lib.cap
        {k : integer? -> string?} -> any ## fun (k) k(1) ## f(fun (x) x) ## user.cap
        {k : (integer? -> any) -> any} -> any ## fun (k) k(fun (x) x) ## f(fun (g) g("a")) ## user.cap
        {d : dir?, k : dir/c(+path) -> any} -> any ## fun (d, k) k(d) ## f(d, contents) ## user.cap
    "#,
    );
}

#[test]
fn dependent_contracts() {
    check(
        r#"
        {b <- a : fun (b) b > a, a : integer?} -> {r <- a, b : a + b} ## fun (b, a) a + b ## f(2, 1) ## 3
        {b <- a : fun (b) b > a, a : integer?} -> any ## fun (b, a) b ## f(1, 2) ## user.cap
        {a : integer?} -> {r ← a : a} ## fun (a) a + 1 ## f(1) ## lib.cap
        {d : dir/c(+path), x <- d : {create-file(d, "x"); any/c}} -> any ## fun (d, x) 1 ## f(d, 1) ## lib.cap
    "#,
    );
}

#[test]
fn wallet_contracts() {
    check(
        r#"
        simple-wallet/c(put = integer?, get = integer?) -> any ## fun (w) { put(w, "k", 2); [get(w, "k"), get(w, "j")] } ## put(w, "k", 1); f(w) ## [[1, 2], []]
        simple-wallet/c(get = integer?) -> any ## fun (w) put(w, "k", 1) ## f(w) ## lib.cap
        simple-wallet/c(put = integer?) -> any ## fun (w) get(w, "k") ## f(w) ## lib.cap
        simple-wallet/c(put = integer?) -> any ## fun (w) put(w, "k", "a") ## f(w) ## lib.cap
        simple-wallet/c(get = integer?) -> any ## fun (w) get(w, "k") ## put(w, "k", "a"); f(w) ## user.cap
        wallet/c(get = fun (key) dir/c(+path)) -> any ## fun (w) contents(first(get(w, "k"))) ## put(w, "k", d); f(w) ## lib.cap
        wallet-keys/c(gets = [["k", any/c]]) -> any ## fun (w) get(w, "j") ## put(w, "j", 1); f(w) ## lib.cap
        wallet-keys/c(gets = [["k", any/c]]) -> any ## fun (w) wallet-keys(w) ## put(w, "j", 1); put(w, "k", 1); f(w) ## ["k"]
        native-wallet-ext/c(get = fun (key) integer?) -> any ## fun (w) get(w, "j") ## put(w, "j", 1); f(w) ## [1]
        native_wallet -> any ## fun (w) contents(first(get(w, "path"))) ## put(w, "path", d); f(w) ## lib.cap
        wallet/c() -> any ## fun (w) 1 ## f(d) ## user.cap
    "#,
    );
}

#[test]
fn polymorphic_contracts_seal() {
    check(
        r#"
        forall [X : +lookup] . {d : X} -> X ## fun (d) lookup(d, "file") ## read(f(d)) ## #"text"
        forall [X : +lookup] . {d : X} -> any ## fun (d) read(lookup(d, "file")) ## f(d) ## lib.cap
        forall [X : +lookup] . {d : X} -> any ## fun (d) d ## contents(f(d)) ## lib.cap
        ∀ X with {+lookup} . {d : X, k : X → any} → any ## fun (d, k) [dir?(d), k(lookup(d, "file"))] ## f(d, size) ## [true, 4]
        forall [X : +lookup] . {d : X, other : dir?} -> X ## fun (d, other) other ## f(d, d) ## lib.cap
        forall [X : ] [Y : ] . {a : X, b : Y} -> X ## fun (a, b) b ## f(d, d) ## lib.cap
        forall [X : ] . {d : X} -> X ## fun (d) d ## f(1) ## user.cap
        forall [X : ] . {d : X} -> X ## fun (d) 1 ## f(d) ## lib.cap
        forall [X : +lookup] . {d : X} -> X ## fun (d) lookup-path(d, "/file") ## read(f(d)) ## #"text"
        forall [X : +lookup] . {d : X} -> any ## fun (d) read(lookup-path(d, "file")) ## f(d) ## lib.cap
        forall [X : ] . {d : X, old : any/c, k : any/c} -> X ## fun (d, old, k) if old then old else { k(d); d } ## f(d, false, fun (kept) f(d, kept, void)) ## lib.cap
        and/c(dir/c(+lookup) -> any, forall [X : +lookup] . X -> X) ## fun (d) lookup(d, "file") ## read(f(d)) ## lib.cap
    "#,
    );
}

#[test]
fn a_violation_shows_the_call_and_the_contract() {
    let output = blames(
        cross(
            &scene!(),
            "{out : file/c(+read)} -> any",
            "fun (out) fwrite(out, \"x\")",
            "f(lookup(d, \"file\"))",
        ),
        "lib.cap",
    );
    output
        .complains("--> lib.cap:3:15")
        .complains("f = fun (out) fwrite(out, \"x\");");
    output
        .complains("provide f : {out : file/c(+read)} -> any;")
        .complains("called from: user.cap:4");
}
