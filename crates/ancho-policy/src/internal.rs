//! Text for the messages of ancho's other crates. None of it is promised.

use std::path::Path;

/// Asks after the entry beside `path` that is most like it.
pub fn near_miss(path: &Path) -> Option<String> {
    let entries = Path::new(".").join(path.parent()?).read_dir().ok()?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let name = path.file_name()?.to_str()?;
    let near = nearest(name, names.filter(|other| other != name))?;
    let near = path.with_file_name(near);
    Some(format!("did you mean {}?", near.display()))
}

/// The one of `known` that `word` may be a misspelling of.
pub fn nearest<T: AsRef<str>>(word: &str, known: impl Iterator<Item = T>) -> Option<T> {
    let word = word.to_lowercase();
    let bound = word.len().div_ceil(3);
    known
        .filter(|name| name.as_ref().len().abs_diff(word.len()) <= bound)
        .map(|name| (strsim::osa_distance(&word, name.as_ref()), name))
        .filter(|(distance, _)| *distance <= bound)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// `text` in a form that cannot move a terminal's cursor.
pub fn escape_controls(text: &str) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect()
}
