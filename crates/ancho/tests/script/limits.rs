//! Scripts that are deep, long or wide.

use std::fs;

use ancho_testkit::{Cmd, Scene, scene};

use crate::{call, each_gives, gives, script};

#[test]
fn tail_calls_take_no_room() {
    each_gives(
        &scene!(),
        r#"
        loop = fun (n) if n == 0 then "done" else { m = n - 1; true and loop(m) }; loop(100000) ==> "done"
        loop = fun (n) n == 0 or apply(loop, [n - 1]); loop(50000) ==> true
    "#,
    );
}

#[test]
fn tail_calls_through_a_contract_take_no_room() {
    let cap = "provide loop : {again : any, d : dir/c(+path), n : integer?} -> any;
        loop = fun (again, d, n) n == 0 or again(again, d, n - 1);";
    gives(script(&scene!(), cap, "loop(loop, cwd, 30000)"), "true");
}

#[test]
fn recursion_stops_at_its_stated_limit() {
    let t = scene!();
    let count = "count = fun (n) if n == 0 then 0 else 1 + count(n - 1);";
    gives(call(&t, &[], &format!("{count} count(19900)")), "19900");
    call(&t, &[], &format!("{count} count(20001)"))
        .exits(1)
        .complains("more than 20000 calls")
        .complains("lib.cap:4:");
    let nested = format!("f = fun () {}f(){}; f()", "[".repeat(900), "]".repeat(900));
    for endless in [
        "f = fun (x) map(f, [x]); f(1)",
        "f = fun (x) parallel-map(f, [x, x], jobs = 1); f(1)",
        &nested,
    ] {
        call(&t, &[], endless)
            .exits(1)
            .complains("the recursion is too deep");
    }
}

#[test]
fn nesting_stops_at_its_stated_limit() {
    let t = scene!();
    gives(call(&t, &[], &format!("0{}", " + 1".repeat(900))), "900");
    let repeated = [
        "(",
        "[",
        "{",
        "not ",
        "fun () ",
        "1 + ",
        "any -> ",
        "if true then ",
    ]
    .map(|opener| opener.repeat(20_000));
    let others = [
        format!("f{}", "()".repeat(20_000)),
        format!("dir/c({}", "+lookup with ".repeat(20_000)),
    ];
    for code in repeated.iter().chain(&others) {
        call(&t, &[], code)
            .exits(1)
            .complains("nest more than 1000 deep");
    }
}

#[test]
fn deep_values_are_compared_printed_and_freed() {
    let nest = "nest = fun () for n in range(100000) init x := [] update x := [x];";
    let table = format!("
        {nest} [nest() == nest(), string-length(format(\"~a\", nest())), flatten(nest())] ==> [true, 200002, []]
        void(for n in range(100000) init f := void update f := fun () f) ==> #<void>");
    each_gives(&scene!(), &table);
}

#[test]
fn walking_100000_files_fits_in_1024_descriptors() {
    let t = scene!();
    for folder in 0..100 {
        let first = t.put(&format!("tree/{folder}/0"), "");
        (1..1000).for_each(|name| {
            fs::hard_link(&first, first.with_file_name(name.to_string())).unwrap()
        });
    }
    // The local functions name each other and the entry, which a cycle would keep open.
    let cap = "provide count : {tree : dir/c(+contents, +lookup)} -> integer?;
        count = fun (tree) for name in contents(tree) init total := 0 do {
          one = fun (again) if again then other() else 1;
          entry = lookup(tree, name);
          other = fun () if dir?(entry) then count(entry) else one(false);
        } update total := total + one(true);";
    drop(script(&t, cap, r#"count(open-dir("tree"))"#));
    gives(
        t.sh("ulimit -n 1024; exec $ANCHO script main.amb"),
        "100000",
    );
}

#[test]
fn running_out_of_descriptors_is_an_error_and_not_a_missing_file() {
    let t = scene!();
    drop(call(
        &t,
        &[("d", "dir?", "cwd")],
        r#"length(filter(file?, map(fun (n) lookup(d, "lib.cap"), range(200))))"#,
    ));
    gives(t.sh("ulimit -Sn 64; exec $ANCHO script main.amb"), "200");
    t.sh("ulimit -n 64; exec $ANCHO script main.amb")
        .exits(1)
        .complains("too many capabilities are open");
}

#[test]
fn size_and_width_stop_at_their_stated_limits() {
    let t = scene!();
    let check = |code: &str| {
        t.put("lib.cap", format!("#lang shill/cap\n{code}"));
        check_under_limits(&t, "lib.cap")
    };
    let arguments = |count| {
        let specs = (0..count).map(|index| format!("a{index} : any"));
        format!("{{{}}} -> any", specs.collect::<Vec<_>>().join(", "))
    };
    let statements = |count| "1;\n".repeat(count);
    let cases: [(&dyn Fn(usize) -> String, _, _); 4] = [
        (
            &|size| "#".repeat(size),
            (1 << 20) - 16,
            "larger than 1 MiB",
        ),
        (&statements, 2000, "at most 2000 statements"),
        (
            &|count| format!("{{{}}}", statements(count)),
            2000,
            "at most 2000 statements",
        ),
        (&arguments, 256, "at most 256 arguments"),
    ];
    for (code, limit, refusal) in cases {
        check(&code(limit)).succeeds();
        check(&code(limit + 1)).exits(1).complains(refusal);
    }
    t.sh("ulimit -t 20 -v 2000000; exec $ANCHO script /dev/zero")
        .exits(1)
        .complains("larger than 1 MiB");
    let long_names = format!("{} = {}", "a".repeat(100_000), "b".repeat(100_000));
    check(&long_names).exits(1).complains("is not defined");
}

#[test]
fn a_chain_of_requires_stops_at_its_stated_limit() {
    let t = scene!();
    for link in 0..200 {
        let text = format!("#lang shill/cap\nrequire \"{}.cap\";", link + 1);
        t.put(&format!("{link}.cap"), text);
    }
    t.put("200.cap", "#lang shill/cap");
    t.ancho("check 1.cap").succeeds();
    t.ancho("check 0.cap").exits(1).complains("200 deep");
}

/// `template` for each number below `count`, which stands for `N`, with `separator` between.
fn numbered(template: &str, count: usize, separator: &str) -> String {
    let each = (0..count).map(|number| template.replace('N', &number.to_string()));
    each.collect::<Vec<_>>().join(separator)
}

fn check_under_limits(t: &Scene, file: &str) -> Cmd {
    t.sh(&format!(
        "ulimit -t 20 -v 2000000; exec $ANCHO check {file}"
    ))
}

#[test]
fn long_lists_of_names_are_checked_in_time() {
    let t = scene!();
    let names = numbered("aN", 25_000, ", ");
    let accumulators = numbered("aN := 1", 25_000, ", ");
    let functions = numbered("fN = fun () [f0, f1, f2, f3, f4, f5, f6, f7]", 2000, ";");
    for code in [
        format!("fun ({names}) fun () [{names}]"),
        format!("void({})", numbered("aN = 1", 50_000, ", ")),
        format!("for x in [] init {accumulators} update {accumulators}"),
        format!("{{ {functions} }}"),
    ] {
        t.put("lib.cap", format!("#lang shill/cap\n{code}"));
        check_under_limits(&t, "lib.cap").succeeds();
    }
}

#[test]
fn finding_names_stops_at_its_stated_limit() {
    let t = scene!();
    let names = numbered("aN", 20_000, ", ");
    let captures = format!("fun ({names}) {}[{names}]", "fun () ".repeat(900));
    let exports = numbered("provide aN : any", 1999, ";");
    t.put(
        "wide.cap",
        format!(
            "#lang shill/cap\n{exports}; {} = 1",
            numbered("aN", 1999, ", ")
        ),
    );
    for code in [captures, "require \"wide.cap\";".repeat(1500)] {
        t.put("lib.cap", format!("#lang shill/cap\n{code}"));
        let refused = check_under_limits(&t, "lib.cap").exits(1);
        refused.complains("2000000 steps").complains("lib.cap:2:");
    }
}

#[test]
fn describing_stops_at_its_stated_limit_and_running_does_not() {
    let t = scene!();
    let cap = "provide f : any; f = void;";
    let filled = |count| {
        let folders = numbered(r#"open-dir("absent-N")"#, count, ", ");
        let calls = "f(w);".repeat(count.min(1900));
        format!(r#"w = create-wallet(); put(w, "k", [{folders}]); {calls}"#)
    };
    drop(script(&t, cap, &filled(100)));
    check_under_limits(&t, "main.amb").succeeds();
    let copied = format!(
        "all = [{}]; void([{}]);",
        numbered(r#"open-dir("absent-N")"#, 5000, ", "),
        ["all"; 50_000].join(", ")
    );
    for main in [filled(5000), copied] {
        script(&t, cap, &main).succeeds();
        let refused = check_under_limits(&t, "main.amb").exits(1);
        refused
            .complains("more than 32 MiB")
            .complains("main.amb:3:");
    }
}
