//! The fenced blocks of a page.

/// Each block, after the heading that it stands under.
fn headed_blocks(page: &str) -> Vec<(&str, &str)> {
    let (mut heading, mut pieces, mut blocks) = ("", page.split("```"), Vec::new());
    while let (Some(prose), Some(block)) = (pieces.next(), pieces.next()) {
        let last = prose.lines().rfind(|line| line.starts_with('#'));
        heading = last.map_or(heading, |line| line.trim_start_matches(['#', ' ']));
        blocks.push((heading, block.split_once('\n').unwrap().1));
    }
    blocks
}

/// The blocks under `heading`, of which there must be `N`.
pub fn blocks<'a, const N: usize>(page: &'a str, heading: &str) -> [&'a str; N] {
    let all = headed_blocks(page).into_iter();
    let found = Vec::from_iter(all.filter(|it| it.0 == heading).map(|it| it.1));
    let wrong_count = |found| panic!("expected {N} blocks under {heading:?}: {found:#?}");
    found.try_into().unwrap_or_else(wrong_count)
}

/// The headings that have blocks.
pub fn headings(page: &str) -> Vec<&str> {
    let mut headings = Vec::from_iter(headed_blocks(page).into_iter().map(|it| it.0));
    headings.dedup();
    headings
}

/// The `N` lines of a block.
#[track_caller]
pub fn lines<const N: usize>(block: &str) -> [&str; N] {
    Vec::from_iter(block.lines()).try_into().unwrap()
}

/// The `N` commands of a `console` block, each with what it prints.
#[track_caller]
pub fn steps<const N: usize>(block: &str) -> [(&str, &str); N] {
    let steps = block.strip_prefix("$ ").unwrap().split("\n$ ");
    let steps = steps.map(|step| step.split_once('\n').unwrap_or((step, "")));
    let steps = steps.map(|(command, shown)| (command, shown.trim_end()));
    Vec::from_iter(steps).try_into().unwrap()
}

/// Tests a page: each function gets a scene and the blocks under its heading. A block that no
/// function takes fails a test.
macro_rules! page {
    ($path:literal: $($heading:literal => $test:ident),+ $(,)?) => {
        mod page {
            const PAGE: &str = include_str!(concat!("../../../../", $path));
            $(
                #[test]
                fn $test() {
                    super::$test(&ancho_testkit::scene!(), crate::page::blocks(PAGE, $heading));
                }
            )+
            #[test]
            fn has_no_other_example() {
                assert_eq!(crate::page::headings(PAGE), [$($heading),+]);
            }
        }
    };
}
pub(crate) use page;
