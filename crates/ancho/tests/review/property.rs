//! Random changes give the same results and the same tree under review as bare.
//!
//! `ANCHO_TEST_SEEDS=500` tries more seeds, as `make soak` does.

use ancho_testkit::{Scene, apply, compile};

use crate::support::*;

fn for_each_seed(t: &Scene, check: impl Fn(u32)) {
    let program = compile("operations", include_str!("operations.c"));
    t.define("OPERATE", program.display());
    let seeds = std::env::var("ANCHO_TEST_SEEDS").map_or(6, |it| it.parse().unwrap());
    // This seed renames one name of a file that was copied up onto another.
    for seed in [48].into_iter().chain(1..=seeds) {
        eprintln!("seed {seed}");
        let start = format!("chmod -R u+rwX .; rm -rf ./*; $OPERATE {seed}000 300");
        t.sh(&format!("{start}; cd $O; {start}")).succeeds();
        check(seed);
    }
}

/// Runs the operations of `seed` bare in `$O` and with `flags` in `$W`, and compares their results.
fn operate(t: &Scene, flags: &str, seed: u32) {
    let script = format!("$OPERATE {seed} 150");
    let bare = t.command(&script).current_dir(&t.o).succeeds();
    let held = review_with(t, &format!("{flags} -w $W -r $OPERATE"), &script).stdout;
    for (held, bare) in held.lines().zip(bare.lines()) {
        assert_eq!(held, bare);
    }
}

#[apply(each_layer)]
fn applying_gives_the_bare_tree(t: &Scene) {
    for_each_seed(t, |seed| {
        operate(t, "--review", seed);
        if seed % 2 == 0 {
            operate(t, "--continue", seed + 1_000_000);
        }
        apply(t);
        assert_same_trees(&t.w, &t.o);
    });
}

#[apply(each_layer)]
fn discarding_leaves_the_tree_as_it_was(t: &Scene) {
    for_each_seed(t, |seed| {
        let stamps = || t.command("find . -printf '%p %i %C@\n'").succeeds();
        let before = (tree(&t.w), stamps());
        operate(t, "--review", seed);
        t.ancho("discard").succeeds();
        assert!((tree(&t.w), stamps()) == before && !t.exists(STORE));
    });
}
