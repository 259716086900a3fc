//! Syntax, evaluation and the pure library.

use ancho_testkit::scene;

use crate::{ambient, call, each_gives, gives, rows, script};

#[test]
fn operators_and_tokens() {
    each_gives(
        &scene!(),
        r#"
        1 + 2 * 3 - 4 / 2 ==> 5
        [10 - 2 - 3, 7 / 2, .5 + 1, -2 * 3] ==> [5, 3.5, 1.5, -6]
        not 1 == 2 and 3 < 4 or false ==> true
        ["a" ++ "b" == "ab", [1] ++ [2], [0 | [1]]] ==> [true, [1, 2], [0, 1]]
        [0 and "zero", false or 7, false and error("no"), 1 or error("no")] ==> ["zero", 7, false, 1]
        [¬true ∨ 1 ≤ 2 ∧ 2 ≥ 2, !false && true || false, true /\ false \/ true] ==> [true, true, true]
        a+b = 1; x=1 = 2; όνομα = 3; a_b = 4; [a+b, x=1, όνομα, a-b] ==> [1, 2, 3, 4]
        1 +first([2]) ==> 3
        (λ (x) x)("a\\\"\n") # comment ==> "a\\\"\n"
        [[1, ["a"]] == [1, ["a"]], [1] == [2], 1 != 1] ==> [true, false, false]
        dir = fun (x) x; file = 2; dir(file) ==> 2
    "#,
    );
}

#[test]
fn scopes_functions_and_loops() {
    each_gives(
        &scene!(),
        r#"
        length = 1; { length = 2; length } + length ==> 3
        even = fun (n) n == 0 or odd(n - 1); k = 1; odd = fun (n) n != 0 and even(n - k); even(10) ==> true
        f = fun () fun () later; later = 5; f()() ==> 5
        f = fun (a, n = a + 1) a * n; [f(3), f(3, n = 2)] ==> [12, 6]
        f = fun (a, xs ...) [a, xs]; g = fun xs ... xs; [f(1, 2, 3), g()] ==> [[1, [2, 3]], []]
        vals a, b = values(1, 2); c, d = values(b, a); [c, d] ==> [2, 1]
        [if false then 1, if true then if false then 1 else 2, { 1; 2; }] ==> [#<void>, 2, 2]
        for x in [1, 2] init s := 0 do { y = x * x } update s := s + y ==> 5
        vals a, b, c = for x in [1, 2, 3] init a := 0, b := 1, c := 9 update a := b, b := a + b; [a, b, c] ==> [2, 3, 9]
        for x in [1, 2, 3], y in [10, 20] init s := [] update s := [x + y | s] ==> [22, 11]
        map(fun (f) f(), for x in [1, 2] init fs := [] do { f = fun () y; y = x } update fs := [f | fs]) ==> [2, 1]
        [for x in [1] { x }, while false do error("no")] ==> [#<void>, #<void>]
    "#,
    );
}

#[test]
fn while_repeats_until_its_test_fails() {
    let body = r#"f = create-file(d, "f"); while size(f) < 3 do append(f, "x"); read(f)"#;
    gives(
        call(&scene!(), &[("d", "dir?", "cwd")], body),
        r##"#"xxx""##,
    );
}

#[test]
fn pure_library() {
    each_gives(
        &scene!(),
        r##"
        [first([1]), second([1, 2]), rest([1, 2]), cons(1, empty), list-append([1], [], [2])] ==> [1, 2, [2], [1], [1, 2]]
        [map(fun (a, b) a + b, [1, 2], [3, 4]), filter(odd?, range(5)), findf(even?, [1])] ==> [[4, 6], [1, 3], false]
        [foldl(cons, [], [1, 2]), foldr(cons, [], [1, 2]), flatten([1, [2, [3]], []])] ==> [[2, 1], [1, 2], [1, 2, 3]]
        [andmap(fun (x) x, [1, 2]), andmap(odd?, []), ormap(fun (x) x, [false, 3]), apply(max, 1, [5, 2])] ==> [2, true, 3, 5]
        [take([1, 2, 3], 2), drop([1, 2, 3], 2), last([1, 2]), list-ref([1, 2], 1), reverse([1, 2])] ==> [[1, 2], [3], 2, 2, [2, 1]]
        [range(5, 0, -2), range(2, 2), range(3, 1), member(2, [1, 2, 3]), assoc("b", [["b", 1]])] ==> [[5, 3, 1], [], [], [2, 3], ["b", 1]]
        [sort([3, 1.5, 2]), sort(["bb", "a", "cc"], fun (a, b) a > b, key = string-length)] ==> [[1.5, 2, 3], ["bb", "cc", "a"]]
        length(sort(range(100), fun (a, b) odd?(a + b))) ==> 100
        remove-duplicates([1, "1", 1, [2], [2]]) ==> [1, "1", [2]]
        [quotient(-7, 2), remainder(-7, 2), modulo(-7, 2), round(2.5), floor(-1.5), expt(2, 10), abs(-3)] ==> [-3, -1, 1, 2, -2, 1024, 3]
        [string->number("12"), string->number("1.5"), string->number("x"), string->number("ff", 16)] ==> [12, 1.5, false, 255]
        [bitwise-and(12, 10), real->decimal-string(2 / 3, 2), positive?("a")] ==> [8, "0.67", false]
        [string-split(" a  b\n"), string-split("a,,b,", ","), string-split("", ",")] ==> [["a", "b"], ["a", "", "b"], []]
        [string-length("añb"), substring("añb", 1, 2), string-upcase("añb"), string-trim(" a ")] ==> [3, "ñ", "AÑB", "a"]
        [string-lines("a\r\nb\n"), string-join(["a", "b"], ", "), string-replace("aXa", "a", "b")] ==> [["a", "b"], "a, b", "bXb"]
        format("~a ~s ~a ~x ~o ~b ~~~n", "a", "a", [1, true], 255, 8, 2) ==> "a \"a\" (1 #t) ff 10 10 ~\n"
        [make-bytes(2), bytes->string/utf-8(string->bytes/utf-8("é"))] ==> [#"\x00\x00", "é"]
        [regexp-match("(a)(x)?b", "cab"), regexp-match("z", "a"), regexp-split(",", "a,b,")] ==> [["ab", "a", false], false, ["a", "b", ""]]
        [regexp-match?(regexp-quote("a.c"), "abc"), regexp-replace*("(a)", "aba", "<\\1>")] ==> [false, "<a>b<a>"]
        [explode-path("/a//b"), file-name-from-path("a/b.c"), file-name-from-path("a/"), path-element?("..")] ==> [["/", "a", "b"], "b.c", false, false]
        [path-element-string?("a"), path-element-string?("a/b"), path-element-string?(1), path-string?("")] ==> [true, false, false, false]
        parse-json("{\"a\": [1, 2.5, null], \"b\": true}") ==> table("a", [1, 2.5, #<void>], "b", true)
        [to-json(table-set(table("b", 1), "a", ["x\n"])), parse-json("{", 0)] ==> ["{\"a\":[\"x\\n\"],\"b\":1}", 0]
        [has-ext?("a.tar.gz", "c", "gz"), has_ext("agz", "gz"), name("/a/b"), build-path("/a/", "b")] ==> [true, false, "b", "/a/b"]
        [replace-ext("a.c", "o"), replace-ext("d.x/a", "o"), replace-ext("a.c", "o", from = "h")] ==> ["a.o", false, false]
        [path-spec->paths("/a::b"), path-spec?(1)] ==> [["/a", "b"], false]
        parallel-map(fun (x) parallel-map(fun (y) x * y, [1, 2]), [1, 2, 3], jobs = 3) ==> [[1, 2], [2, 4], [3, 6]]
    "##,
    );
}

#[test]
fn errors_name_the_cause_and_the_place() {
    let t = scene!();
    let table = r#"
        1 + ==> expected an expression
        x = 1 y = 2 ==> expected `;`, found `y`
        "open ==> this string is never closed
        "\." ==> unknown escape \.
        1 => 2 ==> the comparisons are written
        99999999999999999999 ==> does not fit in 64 bits
        lenght([]) ==> did you mean `length`?
        a = 1; a+1 ==> put spaces around an operator
        x = 1; x = 2 ==> `x` is defined twice
        var x = 1 ==> a cap script cannot use `var`
        open-dir("/") ==> a cap script cannot use `open-dir`
        stdout ==> a cap script cannot use `stdout`
        mark-of(1) ==> `mark-of` is not defined
        dir/c(+lokup) ==> did you mean `lookup`?
        file/c(+read with {+read}) ==> +read cannot take this `with`
        file/c(+read if void, +read if any) ==> +read is listed twice, with different clauses
        {a <- b : any, b <- a : any} -> any ==> depend on each other in a circle
        x = y; y = 1 ==> `y` is used before it is set
        f = fun () g(); x = f(); g = fun () 1 ==> used before it is set
        1 + "a" ==> arithmetic needs two numbers, got 1 and "a"
        1 / 0 ==> division by zero
        9223372036854775807 + 1 ==> does not fit in 64 bits
        3(1) ==> 3 is not a function
        f = fun (a) a; f(1, 2) ==> `f` takes 1 argument, not 2
        f = fun (a) a; f(1, b = 2) ==> `f` has no keyword `b`
        x = values(1, 2) ==> expected one value, got 2
        first([]) ==> `first` needs a list of at least 1, got []
        regexp-match("(", "") ==> is not a regular expression
        format("~a") ==> needs more values
        error("it broke:", [1]) ==> error: it broke: [1]
        parallel-map(fun (x) if x > 2 then error(x), range(50), jobs = 4) ==> error: 3
    "#;
    for (code, message) in rows(table) {
        t.put("lib.cap", format!("#lang shill/cap\n\n{{ {code} }};"));
        ambient(&t, "require \"lib.cap\";")
            .exits(1)
            .complains(message)
            .complains("--> lib.cap:3:");
    }
}

#[test]
fn ambient_scripts_are_restricted_before_anything_runs() {
    let t = scene!();
    let forms = [
        "fun (x) x",
        "if true then 1",
        "while true do 1",
        "for x in [] { 1 }",
        "1 + 1",
        "not true",
        "[1 | []]",
        "file/c(+read)",
        "{a : 1} -> 1",
        "provide x : 1",
        "read(stdin)",
        "exec(1, 2)",
        "map",
    ];
    for form in forms {
        let output = ambient(&t, &format!("x = open-file(\"made\");\n{form};")).exits(1);
        output
            .complains("an ambient script cannot use")
            .complains("--> main.amb:3:");
        assert!(!t.exists("made"));
    }
}

#[test]
fn ambient_scripts_print_assign_take_arguments_and_exit() {
    let t = scene!();
    let text = r#"var x = 1; { x = 2; y = 3 }; x; void(); ["a", dir?(cwd)]; arguments; argument(2); pipe-factory?(pipe-factory()); exit(7); 8"#;
    let output = ambient(&t, text).args(["--help", "b c"]).exits(7);
    assert_eq!(
        output.stdout,
        "2\n[\"a\", true]\n[\"--help\", \"b c\"]\nb c\ntrue\n"
    );
    ambient(&t, "argument(1)")
        .exits(1)
        .complains("needs argument 1, and was given 0");
    ambient(&t, "x = 1; x = 2")
        .exits(1)
        .complains("declare it with `var`");
}

#[test]
fn modules_run_once_rename_and_reexport_nothing() {
    let t = scene!();
    t.put("sub/a.cap", "#lang shill/cap\nprovide {f : later} {token : contract?};\nrequire \"b.cap\";\nf = fun (x) g(x);\nlater = any -> any; token = and/c();");
    t.put("sub/b.cap", "#lang ancho/cap\nprovide g : integer? -> any; g = fun (x) if x == 1 then g(\"inside\") else x");
    let cap = r#"require "sub/a.cap" with [f as h] "sub/../sub/a.cap" with [token as again];
        provide main : -> any; main = fun () [h(1), token == again];"#;
    gives(script(&t, cap, "main()"), r#"["inside", true]"#);
    ambient(&t, r#"require "sub/a.cap"; g(1)"#)
        .exits(1)
        .complains("`g` is not defined");
}

#[test]
fn bad_requires_are_refused() {
    let t = scene!();
    t.put("other.amb", "#lang shill/ambient\n");
    t.put("secret", "password\n");
    t.put(
        "twin.cap",
        "#lang shill/cap\nprovide fwrite : any; fwrite = 1",
    );
    let table = r#"
        require "other.amb"; ==> only cap scripts can be required
        require "lib.cap"; ==> require each other in a circle
        require "absent.cap"; ==> cannot read absent.cap
        require "/dev/stdin"; ==> not a regular file
        require "secret"; ==> does not name its dialect
        require shill/net; ==> no standard module
        require "twin.cap" with [a as b]; ==> does not provide `a`
        require "twin.cap"; fwrite; ==> both twin.cap and shill/io provide `fwrite`
    "#;
    for (cap, message) in rows(table) {
        let output = script(&t, cap, "").exits(1);
        assert!(!output.complains(message).stderr.contains("password"));
    }
    t.ancho("script twin.cap")
        .exits(1)
        .complains("is a cap script");
}

#[test]
fn scripts_run_the_same_however_they_were_saved() {
    let t = scene!();
    let clean = "#!/usr/bin/env -S ancho script\n#lang shill/ambient\n# note\n[\"a\nb\"];\n";
    for saved in [
        clean.to_owned(),
        clean.replace('\n', "\r"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
    ] {
        t.put("saved.amb", saved);
        gives(t.ancho("script saved.amb"), r#"["a\nb"]"#);
    }
    t.put("saved.amb", b"#lang shill/ambient\n\"caf\xe9\";");
    t.ancho("script saved.amb")
        .exits(1)
        .complains("saved.amb:2: this is not UTF-8");
}
