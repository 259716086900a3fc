//! Keeps the descriptors that the benchmark was started with from its jobs.
//!
//! A sandbox passes none on. A bare job that got one with a high number would start with a larger
//! table, and a threaded server would be spared the stall in which its table grows.

use std::io;

pub fn withhold() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Ok(number @ 3..) = entry?.file_name().to_string_lossy().parse() {
            // Taking one makes it close-on-exec. Whoever passed it may be waiting for it to close.
            std::mem::forget(ancho_sys::cap::process::inherited(number));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::fd::IntoRawFd;

    use ancho_testkit::Scene;

    #[test]
    fn a_job_gets_no_inherited_descriptor() {
        let t = Scene::new();
        let copy = rustix::io::dup(std::io::stderr()).unwrap();
        let look = format!("test -L /proc/self/fd/{}", copy.into_raw_fd());
        t.command(&look).succeeds();
        super::withhold().unwrap();
        t.command(&look).exits(1);
    }
}
