//! `ancho generate`: the files that describe ancho to other programs.

use std::path::{Path, PathBuf};

use clap::{Arg, Args, Command, CommandFactory, Subcommand};
use clap_complete::Shell;

use crate::Arguments;
use crate::failure::Failure;
use crate::output::print;

const INTRODUCTION: &str = "\
# The command line

<!-- `make generate` writes this page from the definition that ancho parses its arguments with. -->

Flags that name paths, hosts or variables can be repeated. The most specific grant decides
(`-w . -r ci`), and a deny always wins. Every flag of `ancho run` is also a key of a
[policy file](policies.md). ancho's own words go to standard error.

| Exit status of `ancho run` | Meaning |
|---|---|
| the program's own | it exited |
| 128+n | signal n ended it |
| 124 | `--timeout` ended it |
| 125 | ancho failed or refused |
| 126 | the program cannot be executed |
| 127 | the program was not found |
";

#[derive(Args)]
pub struct Generate {
    #[command(subcommand)]
    product: Product,
}

#[derive(Subcommand)]
enum Product {
    /// Print the AppArmor profile with which ancho may build a view, as Ubuntu needs
    Apparmor {
        /// Where the binary is installed, if it is not this one
        path: Option<PathBuf>,
    },
    /// Print the completions for a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where to put the pages
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Print every command and flag as Markdown
    Reference,
    /// Print the JSON Schema of policy files
    Schema,
}

impl Generate {
    pub fn run(self) -> Result<(), Failure> {
        let mut command = Arguments::command().disable_help_subcommand(true);
        command.build();
        match self.product {
            Product::Apparmor { path } => print(crate::apparmor::profile(path)?),
            Product::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command, "ancho", &mut script);
                print(script)
            }
            Product::Man { folder } => write_pages(command, &folder),
            Product::Reference => print(INTRODUCTION.to_owned() + &reference(&command)),
            Product::Schema => print(ancho_config::schema()),
        }
    }
}

fn write_pages(command: Command, folder: &Path) -> Result<(), Failure> {
    let made = std::fs::create_dir_all(folder);
    let written = made.and_then(|()| clap_mangen::generate_to(command, folder));
    let (what, help) = (
        format!("man pages to {folder:?}"),
        "name a directory that you can write",
    );
    written.map_err(|cause| Failure::unwritable(&what, &cause, help))
}

/// A section for each command beneath `parent`.
fn reference(parent: &Command) -> String {
    let run = parent.find_subcommand("run").into_iter();
    let of_run: Vec<String> = run.flat_map(Command::get_arguments).map(row).collect();
    let mut page = String::new();
    for command in parent.get_subcommands().filter(|one| !one.is_hide_set()) {
        let name = command.get_bin_name().unwrap_or_default();
        let about = command.get_about().unwrap_or_default();
        let usage = command.clone().render_usage().to_string();
        let usage = usage.trim_start_matches("Usage: ");
        page += &format!("\n## {name}\n\n{about}.\n\n```\n{usage}\n```\n");
        let arguments = command.get_arguments();
        let shown = arguments.filter(|one| !one.is_hide_set() && one.get_id() != "help");
        let (mut rows, mut repeats_run) = (String::new(), false);
        for row in shown.map(row) {
            if command.get_name() != "run" && row.starts_with("| `-") && of_run.contains(&row) {
                repeats_run = true;
            } else {
                rows += &row;
            }
        }
        if repeats_run {
            page += "\nIt also takes the options of `ancho run` that make up a policy.\n";
        }
        if !rows.is_empty() {
            page += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
        }
        page += &reference(command);
    }
    page
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map(|letter| format!("-{letter}, "));
    let name = format!("{}{argument}", short.unwrap_or_default());
    let mut meaning = format!("{}.", argument.get_help().unwrap_or_default());
    for value in argument.get_possible_values() {
        let help = value.get_help().map(|help| format!(": {help}."));
        meaning += &format!("<br>`{}`{}", value.get_name(), help.unwrap_or_default());
    }
    let [name, meaning] = [name, meaning].map(|cell| cell.replace('|', r"\|"));
    format!("| `{name}` | {meaning} |\n")
}
