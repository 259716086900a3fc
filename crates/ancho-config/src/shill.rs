//! SHILL's policy files: a set of privileges, then the paths that it applies to.

use std::path::Path;

use ancho_policy::{Grant, Privileges, Rights};

use crate::LoadError;
use crate::error::unknown_privilege;
use crate::expand::closing_brace;
use crate::home::is_spelled_out;
use crate::layers::Draft;
use crate::source::Source;

/// A sandbox always holds its streams and can always make pipes, so these add nothing.
const STREAMS: [&str; 3] = ["&stdin", "&stdout", "&stderr"];
const PIPE_FACTORY: &str = "&pipefactory";

/// Whether `source` opens with a set of privileges, as no TOML can.
pub(crate) fn recognizes(source: &Source) -> bool {
    let mut lines = source.text.lines().map(str::trim_start);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with('{'))
}

pub(crate) fn read(source: &Source, draft: &mut Draft) -> Result<(), LoadError> {
    let mut privileges = Privileges::default();
    let mut pipes: Option<Privileges> = None;
    let mut rest = source.text.as_str();
    draft.loaded.policy.bare = true;
    while !rest.is_empty() {
        let location = source.locate(source.text.len() - rest.len());
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let fault = |error: LoadError| error.at(&location);
        let is_set = line.trim_start().starts_with('{');
        match line.trim() {
            _ if is_set => (privileges, rest) = set(rest).map_err(fault)?,
            _ if line.starts_with('#') => {}
            word if word.is_empty() || STREAMS.contains(&word) => {}
            PIPE_FACTORY if pipes.get_or_insert(privileges.clone()).covers(&privileges) => {}
            word if word.starts_with('&') => return Err(fault(bad_target(word))),
            word if word.starts_with('#') && !Path::new(line).exists() => {}
            word => {
                source.budget.values.spend(1).map_err(fault)?;
                // A path is the whole line, but spaces around one that is not there are a slip.
                let path = if Path::new(line).exists() { line } else { word };
                let path = source
                    .admit_path(Path::new(""), path.as_ref())
                    .map_err(fault)?;
                let grant = Grant::new(path, privileges.clone()).additive();
                if !is_spelled_out(&grant.path) {
                    draft.relative.push((grant.clone(), location.clone()));
                }
                draft.require(grant, location);
            }
        }
        rest = if is_set { rest } else { after };
    }
    Ok(())
}

fn bad_target(word: &str) -> LoadError {
    if word == PIPE_FACTORY {
        return LoadError::new("a second pipe factory has privileges that the first lacks")
            .with_help("keep one &pipefactory");
    }
    LoadError::new(format_args!("unknown target `{word}`"))
        .suggesting(word, &[&STREAMS[..], &[PIPE_FACTORY]].concat())
}

/// Reads the set that `text` starts with, and returns what follows its line.
fn set(text: &str) -> Result<(Privileges, &str), LoadError> {
    let example =
        "write a set such as { +lookup { +read, +stat }, +content }, and a path on each line below";
    let malformed = |message: &str| LoadError::new(message).with_help(example);
    let text = text.trim_start();
    let end = closing_brace(text).ok_or_else(|| malformed("this set has no closing `}`"))?;
    let (inner, after) = (&text[1..end], &text[end + 1..]);
    let (trailing, rest) = after.split_once('\n').unwrap_or((after, ""));
    if !trailing.trim().is_empty() {
        return Err(malformed("there is text after this set"));
    }
    if inner.trim().is_empty() {
        return Ok((Privileges::default(), rest));
    }
    let parsed = respelled(inner)?.parse::<Privileges>();
    Ok((parsed.map_err(|error| malformed(&error.to_string()))?, rest))
}

/// The same set as contracts and `--grant` spell it.
fn respelled(set: &str) -> Result<String, LoadError> {
    let set = set.replace('{', " with {");
    let mut pieces = set.split('+');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
        let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
        let name = match name {
            "content" => "contents",
            "addlink" => "add-link",
            "makelink" => "link",
            name => name,
        };
        if Rights::from_privilege(name).is_none() {
            return Err(unknown_privilege(name));
        }
        text.extend(["+", name, rest]);
    }
    Ok(text)
}
