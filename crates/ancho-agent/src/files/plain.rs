//! The usual path, which has nothing to interpret but the `..` that it may start with.

/// A path without an empty name or a `.`, and with no `..` after a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plain<'a> {
    /// How many `..` it starts with. An absolute path has none.
    pub(super) levels: usize,
    /// The rest, with no slash before it.
    pub(super) names: &'a [u8],
    /// How many names that is: one at least.
    pub(super) count: usize,
}

impl Plain<'_> {
    pub(super) fn of(text: &[u8]) -> Option<Plain<'_>> {
        let (mut levels, mut names) = (0, text.strip_prefix(b"./").unwrap_or(text));
        while let Some(rest) = names.strip_prefix(b"../") {
            (levels, names) = (levels + 1, rest);
        }
        let names = text.strip_prefix(b"/").unwrap_or(names);
        let add = |count, name: &[u8]| (!matches!(name, b"" | b"." | b"..")).then_some(count + 1);
        let count = names.split(|byte| *byte == b'/').try_fold(0, add)?;
        Some(Plain {
            levels,
            names,
            count,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Plain;

    fn parts(text: &str) -> Option<(usize, &[u8], usize)> {
        Plain::of(text.as_bytes()).map(|plain| (plain.levels, plain.names, plain.count))
    }

    #[test]
    fn a_plain_path_is_split_after_its_climb() {
        assert_eq!(parts("a"), Some((0, &b"a"[..], 1)));
        assert_eq!(parts("/a/..b"), Some((0, &b"a/..b"[..], 2)));
        assert_eq!(parts("./../../a/b"), Some((2, &b"a/b"[..], 2)));
    }

    #[test]
    fn a_path_with_more_to_interpret_is_not_plain() {
        let texts = "/ . .. ./ ../ ../.. a/ a/. a//b a/../b /../a //a .//a ..//a .././a ././a";
        for text in texts.split(' ').chain([""]) {
            assert_eq!(parts(text), None, "{text}");
        }
    }
}
