//! The keys for rules.

use std::sync::Arc;

use ancho_plan::text::nearest;
use ancho_policy::rule::Plugin;
use ancho_policy::{Host, Target};
use ancho_rules::{Access, Action, call_names, is_call};
use regex::bytes::{Regex, RegexBuilder};

use crate::LoadError;
use crate::entry::Entry;
use crate::keys::Table;
use crate::layers::Draft;
use crate::values::Applied;

pub(crate) const ACCESSES: &[&str] = &["read", "write", "both"];
pub(crate) const ACTIONS: &[&str] = &["deny", "warn", "kill"];

pub(crate) fn plugin(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let text = entry.text().map_err(|error| {
        error.with_help("write rule = \"FILE.so\" for a plug-in, or [[rules]] to declare a rule")
    })?;
    // The argument is the plug-in's own business, and often a regular expression.
    let mut plugin = Plugin::parse(text);
    if let Some(path) = entry.path(&plugin.path.to_string_lossy())? {
        plugin.path = path;
        draft.loaded.policy.rules.plugins.push(plugin);
    }
    Ok(())
}

pub(crate) fn declare(draft: &mut Draft, entry: &Entry<'_>) -> Applied {
    let mut table = Draft::default();
    entry.read_table(Table::Rules, &mut table)?;
    let mut rule = table.rule;
    rule.location = entry.location();
    rule.complete().map_err(|message| {
        LoadError::new(message).with_help("a rule looks like: calls = [\"open\"], path = '\\.pem$'")
    })?;
    draft.loaded.policy.rules.declared.push(Arc::new(rule));
    Ok(())
}

pub(crate) fn call(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    let name = entry.text()?;
    if !is_call(name) {
        let error = LoadError::new(format_args!("unknown system call `{name}`"));
        let near = nearest(name, call_names().into_iter());
        return Err(
            error.with_help(near.map_or("syscalls(2) lists them".to_owned(), |near| {
                format!("did you mean `{near}`?")
            })),
        );
    }
    table.rule.calls.push(name.to_owned());
    Ok(())
}

/// `.` matches every byte, so that no odd name gets past a rule.
fn regex(entry: &Entry<'_>) -> Result<Option<Regex>, LoadError> {
    // A compiled expression does not tell its size, so it is tried against ever larger bounds.
    const SIZES: [usize; 4] = [8 << 10, 64 << 10, 1 << 20, 10 << 20];
    let mut builder = RegexBuilder::new(entry.text()?);
    builder.unicode(false).dot_matches_new_line(true);
    let mut cause = String::new();
    for size in SIZES {
        entry.source.budget.expressions.spend(size)?;
        match builder.size_limit(size).build() {
            Ok(regex) => return Ok(Some(regex)),
            Err(error @ regex::Error::CompiledTooBig(_)) => cause = error.to_string(),
            Err(error) => {
                cause = error.to_string();
                break;
            }
        }
    }
    let cause = cause.rsplit("error: ").next().unwrap_or_default();
    Err(
        LoadError::new(format_args!("bad regular expression: {cause}"))
            .with_help("write one such as '\\.pem$', in single quotes; it is not a glob"),
    )
}

pub(crate) fn path(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    regex(entry).map(|regex| table.rule.path = regex)
}

pub(crate) fn unless_path(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    regex(entry).map(|regex| table.rule.unless_path = regex)
}

pub(crate) fn argv(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    regex(entry).map(|regex| table.rule.argv = regex)
}

pub(crate) fn access(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    let values = [Access::Read, Access::Write, Access::Both];
    table.rule.access = entry.choice("access", ACCESSES, &values)?;
    Ok(())
}

pub(crate) fn action(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    let values = [Action::Deny, Action::Warn, Action::Kill];
    table.rule.action = entry.choice("action", ACTIONS, &values)?;
    Ok(())
}

pub(crate) fn address(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    const FORMS: &str = "write IP:PORT, CIDR:PORT or unix:PATH, with * for any host or port";
    let target = entry.word()?.parse();
    let target = match target.map_err(|error| LoadError::new(error).with_help(FORMS))? {
        Target::Unix(path) => Target::Unix(crate::paths::real(&entry.folder().join(path))),
        Target::Internet {
            host: Host::Name(_) | Host::Subdomains(_),
            ..
        } => {
            return Err(LoadError::new("a rule sees addresses, not host names").with_help(FORMS));
        }
        target => target,
    };
    table.rule.addresses.push(target);
    Ok(())
}

pub(crate) fn argument(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    let test = entry.text()?.parse().map_err(|message: String| {
        LoadError::new(message)
            .with_help("write a test such as \"arg0 == 10\" or \"arg1 & 0x40 != 0\"")
    })?;
    table.rule.integers.push(test);
    Ok(())
}

pub(crate) fn errno(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    let word = entry.word()?;
    let name = match word.as_str() {
        "ENOTSUP" => "EOPNOTSUPP",
        "EWOULDBLOCK" => "EAGAIN",
        name => name,
    };
    // From 512 on are the kernel's own codes, which restart a call.
    let is_meant = |number: &i32| {
        let known = syscalls::Errno::new(*number).name();
        known.is_some_and(|known| known == name || name.parse() == Ok(*number))
    };
    table.rule.errno = Some((1..512).find(is_meant).ok_or_else(|| {
        LoadError::new(format_args!("unknown errno `{word}`"))
            .with_help("write a name such as \"EACCES\"")
    })?);
    Ok(())
}

pub(crate) fn message(table: &mut Draft, entry: &Entry<'_>) -> Applied {
    entry
        .text()
        .map(|text| table.rule.message = Some(text.to_owned()))
}
