//! The boundary: what the codec is handed, and what it may answer.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;

use ancho_cap::Rights;
use ancho_cap::compartment::{Context, Error, Options};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::codec::{self, Request, Summary};
use crate::problem::Problem;

#[derive(Serialize, Deserialize)]
enum Failure {
    ReaderGone,
    Other(String),
}

ancho_cap::compartment!(static CODEC: fn(Request) -> Result<Summary, Failure> = serve);

fn serve(request: Request, context: &mut Context) -> Result<Summary, Failure> {
    let input = context.take("input").map(File::from);
    let input = input.ok_or_else(|| Failure::Other("no input".to_owned()))?;
    let result = match context.take("output") {
        Some(output) => codec::run(request, input, File::from(output)),
        None => codec::run(request, input, io::sink()),
    };
    result.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::ReaderGone,
        ErrorKind::UnexpectedEof => Failure::Other("the compressed data is cut short".to_owned()),
        _ => Failure::Other(error.to_string()),
    })
}

fn grant<'a>(input: BorrowedFd<'a>, output: Option<BorrowedFd<'a>>) -> Options<'a> {
    let options = Options::new().descriptor("input", input, Rights::READ);
    match output {
        Some(output) => options.descriptor("output", output, Rights::WRITE),
        None => options,
    }
}

/// Runs the codec in a new compartment, so that one file can do nothing to the next.
pub fn run(
    request: &Request,
    input: BorrowedFd<'_>,
    output: Option<BorrowedFd<'_>>,
) -> Result<Summary, Problem> {
    match CODEC.start(&grant(input, output))?.call(request) {
        Ok(Ok(summary)) => Ok(summary),
        Ok(Err(Failure::Other(text))) => Err(Problem::Reported(text)),
        Ok(Err(Failure::ReaderGone)) => Err(Problem::ReaderGone),
        Err(Error::Ended(Some(end))) if end.signal() == Some(Signal::PIPE.as_raw()) => {
            Err(Problem::ReaderGone)
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::path::PathBuf;
    use std::time::Duration;

    use ancho_testkit::Scene;

    use super::*;

    ancho_cap::compartment!(static FAULTY: fn(PathBuf) -> [bool; 3] = overstep);

    fn overstep(other: PathBuf, context: &mut Context) -> [bool; 3] {
        let mut input = File::from(context.take("input").unwrap());
        let output = File::from(context.take("output").unwrap());
        [
            input.write_all(b"lost").is_ok(),
            output.set_len(0).is_ok(),
            std::fs::remove_file(other).is_ok(),
        ]
    }

    #[test]
    fn a_faulty_codec_can_only_read_its_input_and_write_its_output() {
        for (unconfined, left) in [(true, ["lost", ""]), (false, ["kept", "kept"])] {
            let t = Scene::new();
            let open = |name| {
                File::options()
                    .read(true)
                    .write(true)
                    .open(t.put(name, "kept"))
            };
            let (input, output) = (open("input").unwrap(), open("output").unwrap());
            let options = grant(input.as_fd(), Some(output.as_fd())).in_process(unconfined);
            let mut codec = FAULTY
                .start(&options.timeout(Duration::from_secs(60)))
                .unwrap();
            assert_eq!(codec.call(&t.put("other", "")).unwrap(), [unconfined; 3]);
            assert_eq!([t.read("input"), t.read("output")], left);
            assert_eq!(t.exists("other"), !unconfined);
        }
    }
}
