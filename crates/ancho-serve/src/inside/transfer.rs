//! Reading and writing a file from inside, so that the sandbox's own rights and names apply.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ancho_sys::Errno;

use crate::wire::Task;

/// Copies between the file of `task` and a standard stream.
pub(super) fn run(task: &Task) -> io::Result<()> {
    let mut options = File::options();
    // A command may have left a FIFO under the name.
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    match task {
        Task::Execute(_) => Err(Errno::INVAL.into()),
        Task::ReadFile { path, most } => {
            let mut file = options.read(true).open(path)?;
            let found = file.metadata()?;
            if found.is_dir() {
                return Err(Errno::ISDIR.into());
            } else if !found.is_file() {
                return Err(Errno::INVAL.into());
            }
            // The file may grow, and one in `/proc` has no size.
            if found.len() <= *most {
                let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
                io::copy(&mut file.by_ref().take(*most), &mut output)?;
            }
            if found.len() > *most || file.read(&mut [0])? > 0 {
                return Err(Errno::FBIG.into());
            }
            Ok(())
        }
        Task::WriteFile {
            path,
            appends,
            makes_parents,
        } => {
            if let (true, Some(parent)) = (makes_parents, Path::new(path).parent()) {
                fs::create_dir_all(parent)?;
            }
            options.write(true).create(true);
            let mut file = options.append(*appends).truncate(!appends).open(path)?;
            io::copy(&mut io::stdin(), &mut file).map(drop)
        }
    }
}
