//! Which profiles a run calls for, going by the programs that it executed.

use std::path::Path;

use ancho_config::Profile;
use ancho_policy::Rights;

use super::record::Record;

/// Each profile's programs, without any version or target in their names.
const TOOLS: [(&str, &[&str]); 9] = [
    ("c", &["cc", "gcc", "g++", "c++", "clang", "clang++"]),
    ("python", &["python", "pip", "pytest", "uv"]),
    ("node", &["node", "nodejs", "npm", "npx", "pnpm", "yarn"]),
    ("rust", &["cargo", "rustc", "rustup"]),
    ("go", &["go"]),
    ("java", &["java", "javac", "mvn", "gradle"]),
    ("ruby", &["ruby", "gem", "bundle"]),
    ("dotnet", &["dotnet"]),
    ("git", &["git"]),
];

pub(super) fn of_program(program: &Path) -> Option<Profile> {
    let name = program.file_name()?.to_str()?;
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    let name = name.rsplit_once("-gnu-").map_or(name, |(_, tool)| tool);
    let (profile, _) = TOOLS.iter().find(|(_, tools)| tools.contains(&name))?;
    Profile::named(profile)
}

pub(super) fn used_by(record: &Record) -> Vec<Profile> {
    let files = record.files.iter();
    let executed = files.filter(|(_, rights)| rights.contains(Rights::EXEC));
    let used: Vec<Profile> = executed.filter_map(|(path, _)| of_program(path)).collect();
    let all = Profile::ALL.iter().copied();
    all.filter(|profile| used.contains(profile)).collect()
}
