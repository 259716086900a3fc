//! The command line.

use std::path::PathBuf;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};

const LEVELS: [&str; 9] = ["1", "2", "3", "4", "5", "6", "7", "8", "9"];
const USUAL_LEVEL: u32 = 6;

/// Compresses files as gzip does, or unpacks gzip and bzip2, in a compartment
#[derive(Parser)]
#[command(name = "ancho-gzip", version, args_override_self = true)]
pub struct Flags {
    /// Write to standard output and keep the files
    #[arg(short = 'c', long, alias = "to-stdout")]
    pub stdout: bool,
    /// Unpack gzip or bzip2
    #[arg(short, long, alias = "uncompress")]
    decompress: bool,
    /// Replace existing files, and accept links and terminals
    #[arg(short, long)]
    pub force: bool,
    /// Keep the input files
    #[arg(short, long)]
    pub keep: bool,
    /// List the sizes of compressed files
    #[arg(short, long)]
    pub list: bool,
    /// Do not store the file's name and time
    #[arg(short, long, overrides_with = "name")]
    pub no_name: bool,
    /// Restore the stored name and time
    #[arg(short = 'N', long)]
    pub name: bool,
    /// Print no warnings
    #[arg(short, long, overrides_with = "verbose")]
    pub quiet: bool,
    /// Work on the files beneath each folder
    #[arg(short, long)]
    pub recursive: bool,
    /// The suffix of compressed files
    #[arg(short = 'S', long, default_value = ".gz", value_parser = suffix, allow_hyphen_values = true)]
    pub suffix: String,
    /// Check compressed files
    #[arg(short, long)]
    pub test: bool,
    /// Say what became of each file
    #[arg(short, long)]
    pub verbose: bool,
    #[arg(skip)]
    pub level: u32,
    /// The files, where - is standard input
    #[arg(default_value = "-", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

impl Flags {
    /// Parses the arguments, or exits. A mistake gives 1, because gzip's 2 is only a warning.
    pub fn read() -> Flags {
        let command = Flags::command().args(LEVELS.into_iter().zip('1'..).map(level_flag));
        let parsed = command.try_get_matches().and_then(|matches| {
            let chosen = (1..).zip(LEVELS).find(|(_, id)| matches.get_flag(id));
            Ok(Flags {
                level: chosen.map_or(USUAL_LEVEL, |(level, _)| level),
                ..Flags::from_arg_matches(&matches)?
            })
        });
        parsed.unwrap_or_else(|error| {
            let failed = error.print().is_err() || error.use_stderr();
            std::process::exit(failed.into())
        })
    }

    pub fn unpacks(&self) -> bool {
        self.decompress || self.only_reads()
    }

    pub fn only_reads(&self) -> bool {
        self.test || self.list
    }
}

fn level_flag((id, digit): (&'static str, char)) -> Arg {
    let flag = Arg::new(id).short(digit).action(ArgAction::SetTrue);
    let flag = flag.overrides_with_all(LEVELS);
    match digit {
        '1' => flag
            .long("fast")
            .help("Compress fastest; -2 to -8 lie between"),
        '9' => flag.long("best").help("Compress best"),
        _ => flag.hide(true),
    }
}

fn suffix(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('/') {
        return Err("a suffix cannot be empty or contain /");
    }
    Ok(text.to_owned())
}
