use ancho_testkit::Scene;

use crate::page::{page, steps};
use crate::shell;

page! { "docs/staying-up.md": "A sandbox that stays up" => shared, "One command" => own }

/// Runs `N` steps under a name that no other test has, and gives what each printed beside what the page shows.
fn session<const N: usize>(t: &Scene, block: &str) -> [(String, String); N] {
    let name = t.w.parent().unwrap().file_name().unwrap().to_str().unwrap();
    let block = block
        .replace(" work", &format!(" {name}"))
        .replace("\nwork", &format!("\n{name}"));
    steps(&block).map(|(command, shown)| {
        let output = shell(t, &format!("{command} 2>&1")).output();
        (output.stdout.trim_end().to_owned(), shown.to_owned())
    })
}

fn shared(t: &Scene, [block]: [&str; 1]) {
    let [start, write, read, (table, shown), stop] = session(t, block);
    for (printed, shown) in [start, write, read, stop] {
        assert_eq!(printed, shown);
    }
    let words = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_owned));
    let (all, shown) = (words(&table), words(&shown));
    assert_eq!(all[..5], shown[..5]);
    assert!(
        all.chunks(5)
            .any(|row| row[0] == shown[5] && row[4] == t.expand("$W")),
        "{table}"
    );
}

fn own(t: &Scene, [block]: [&str; 1]) {
    for (printed, shown) in session::<4>(t, block) {
        assert_eq!(printed, shown);
    }
}
