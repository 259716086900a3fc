//! The command line of ancho.

mod apparmor;
mod ask;
mod check;
mod closed_streams;
mod doctor;
mod failure;
mod generate;
mod inspect;
mod kept;
mod learn;
mod log;
mod options;
mod output;
mod own_file;
mod ownership;
mod policy_text;
mod report;
mod resident;
mod reviewing;
mod reviews;
mod rules;
mod run;
mod script;
mod unpassed;
mod util;
mod watching;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;

/// Least privilege for stock Linux: hand a program only what it needs.
#[derive(Parser)]
#[command(name = "ancho", version)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Action {
    /// Run a program with only the files and hosts that it is handed
    Run(Box<run::Run>),
    /// List the changes that --review has held back
    Changes(reviews::Changes),
    /// Print a review's changes as a patch
    Diff(reviews::Which),
    /// Make a review's changes real
    Apply(reviews::Apply),
    /// Drop a review's changes
    Discard(reviews::Which),
    /// Start a sandbox that stays up, with the options of `ancho run`
    Start(Box<resident::Start>),
    /// Run a program in a sandbox that has been started
    Exec(resident::Exec),
    /// List the sandboxes that you have started
    List(resident::List),
    /// End a sandbox that has been started, and all that runs in it
    Stop(resident::Stop),
    /// Keep a sandbox up for the parent process, which speaks JSON on the standard streams
    Serve(Box<resident::Serve>),
    /// Run a trusted program, and write a policy that allows what it did
    Learn(Box<learn::Learn>),
    /// Run a script whose contracts say, and enforce, what it may touch
    Script(script::Script),
    /// Validate a policy or a script, and say what authority it gives
    Check(Box<check::Check>),
    /// List the homes and caches that are kept between runs, or remove some
    Kept(kept::Kept),
    /// Show how a process is confined, its grants, and its file descriptors' rights
    Inspect(inspect::Inspect),
    /// Show what this host can enforce, and which engine auto picks
    Doctor(doctor::Doctor),
    /// Make the man pages, shell completions, reference or policy schema
    Generate(generate::Generate),
}

fn main() -> ExitCode {
    ancho_proxy::serve_if_asked();
    resident::serve_if_asked().unwrap_or_else(act).into()
}

fn act() -> u8 {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() {
                Failure::REFUSED
            } else {
                0
            };
        }
    };
    let ended = match arguments.action {
        Action::Run(run) => run.run(),
        Action::Changes(changes) => changes.run().map(|()| 0),
        Action::Diff(review) => review.diff().map(|()| 0),
        Action::Apply(apply) => apply.run().map(|()| 0),
        Action::Discard(review) => review.discard().map(|()| 0),
        Action::Start(start) => start.run(),
        Action::Exec(exec) => exec.run(),
        Action::List(list) => list.run(),
        Action::Stop(stop) => stop.run(),
        Action::Serve(serve) => serve.run(),
        Action::Check(check) => check.run(),
        Action::Generate(generate) => generate.run().map(|()| 0),
        Action::Doctor(doctor) => doctor.run().map(|()| 0),
        Action::Inspect(inspect) => inspect.run().map(|()| 0),
        Action::Kept(kept) => kept.run(),
        Action::Learn(learn) => learn.run(),
        Action::Script(script) => Ok(script.run()),
    };
    ended.unwrap_or_else(Failure::report)
}
