//! A plan as text, for `ancho check --plan` and for tests.

use std::ffi::{CStr, OsStr};
use std::fmt::{self, Display, Formatter};
use std::os::unix::ffi::OsStrExt;

use ancho_sys::landlock::FileAccess;
use rustix::mount::MountAttrFlags;

use ancho_plan::layout::EnforcedBy;
use ancho_plan::text::shown;
use ancho_plan::{Plan, RuleTarget, Step};

/// Shows a plan's mounts, Landlock rules and traps.
#[derive(Clone, Copy, Debug)]
pub struct PlanText<'a>(pub &'a Plan);

impl Display for PlanText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plan = self.0;
        writeln!(f, "engine: {}", plan.engine)?;
        if let Some(view) = &plan.view {
            writeln!(f, "\nmounts:")?;
            for line in view.steps.iter().filter_map(mount) {
                writeln!(f, "  {line}")?;
            }
            for path in &view.guarded {
                writeln!(f, "  {}: mounted again if it is replaced", shown(path))?;
            }
            for (number, path) in &view.reopened {
                writeln!(f, "  {}: opened as descriptor {number}", shown(path))?;
            }
        }
        writeln!(f, "\nLandlock rules:")?;
        for step in plan.view.iter().flat_map(|view| &view.steps) {
            if let Step::Create { target, access, .. } | Step::Allow { target, access } = step {
                let access = FileAccess::from_bits_truncate(*access);
                writeln!(f, "  {} of the view: {}", name(target), names(access))?;
            }
        }
        for rule in &plan.rules {
            let target = match &rule.target {
                RuleTarget::Directory(path) | RuleTarget::File(path) => shown(path),
                RuleTarget::Descriptor(number) => format!("descriptor {number}"),
            };
            write!(f, "  {target}: {}", names(rule.program))?;
            if !rule.agent.is_empty() {
                write!(f, "; the agent: {}", names(rule.agent))?;
            }
            writeln!(f)?;
        }
        writeln!(
            f,
            "\ntraps:{}",
            if plan.causes.is_empty() { " none" } else { "" }
        )?;
        for (traps, cause) in &plan.causes {
            let names: Vec<_> = traps.iter_names().map(|(name, _)| name).collect();
            let item = plan.items.iter().find(|item| shown(&item.path) == *cause);
            let role = match item.map(|item| item.enforced_by) {
                Some(EnforcedBy::Agent) => " (left to the agent)",
                _ => "",
            };
            writeln!(f, "  {cause}{role}: {}", names.join(" "))?;
        }
        Ok(())
    }
}

/// A line for a step that puts something in the view.
fn mount(step: &Step) -> Option<String> {
    let options = |bits: u32| {
        let attributes = MountAttrFlags::from_bits_retain(bits);
        let is_read_only = attributes.contains(MountAttrFlags::MOUNT_ATTR_RDONLY);
        let is_noexec = attributes.contains(MountAttrFlags::MOUNT_ATTR_NOEXEC);
        let access = if is_read_only { "ro" } else { "rw" };
        format!("{access}{}", if is_noexec { ",noexec" } else { "" })
    };
    let bind = |source: &CStr, target: &CStr, options: &str| {
        let (source, target) = (name(source), name(target));
        if source == target {
            format!("{target}: bind, {options}")
        } else {
            format!("{target}: bind of {source}, {options}")
        }
    };
    Some(match step {
        Step::EmptyRoot => "/: tmpfs, ro".to_owned(),
        Step::HostRoot { attributes } => bind(c"/", c"/", &options(*attributes)),
        Step::Write { path, .. } => format!("{}: a copy", name(path)),
        Step::Link { path, text } => format!("{}: link to {}", name(path), shown(bytes(text))),
        Step::Bind { source, target } => bind(source, target, "ro"),
        Step::Attach {
            source,
            target,
            attributes,
        } => bind(source, target, &options(*attributes)),
        Step::Create {
            kind,
            options,
            target,
            ..
        } => {
            format!(
                "{}: {}, {}",
                name(target),
                shown(bytes(kind)),
                shown(bytes(options))
            )
        }
        _ => return None,
    })
}

fn bytes(text: &CStr) -> &OsStr {
    OsStr::from_bytes(text.to_bytes())
}

/// A path of the host's or of the view's, as an absolute one.
fn name(path: &CStr) -> String {
    match path.to_bytes() {
        b"." => "/".to_owned(),
        [b'/', ..] => shown(bytes(path)),
        _ => format!("/{}", shown(bytes(path))),
    }
}

fn names(access: FileAccess) -> String {
    if access.is_empty() {
        return "nothing".to_owned();
    }
    let names: Vec<_> = access.iter().map(|right| format!("{right:?}")).collect();
    names.join(" ")
}
