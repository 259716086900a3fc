//! A script on a pty of the test's own.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use ancho_testkit::{Scene, eventually};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

pub struct Terminal {
    master: File,
    child: Child,
    screen: String,
    /// How much of `screen` has been matched.
    seen: usize,
}

impl Terminal {
    pub fn start(t: &Scene, script: &str) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let pty = ioctl_tiocgptpeer(&master, flags).unwrap();
        t.user.own_descriptor(&pty);
        let stream = || pty.try_clone().unwrap();
        let mut shell = t
            .command("setsid --ctty sh -c")
            .arg(t.expand(script))
            .into_std();
        let child = shell.stdin(stream()).stdout(stream()).stderr(stream());
        Terminal {
            child: child.spawn().unwrap(),
            master: master.into(),
            screen: String::new(),
            seen: 0,
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// What has been shown since the last match.
    pub fn news(&mut self) -> &str {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = self.master.read(&mut chunk) {
            self.screen += &String::from_utf8_lossy(&chunk[..length]);
        }
        &self.screen[self.seen..]
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        eventually(&format!("the terminal shows {text:?}"), || {
            let found = self.news().find(text);
            found.inspect(|at| self.seen += at + text.len()).is_some()
        });
    }

    /// Waits for the script's end, and gives what was shown since the last match.
    pub fn finish(mut self) -> String {
        eventually("the script ends", || {
            self.news();
            self.child.try_wait().unwrap().is_some()
        });
        self.news().to_owned()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the terminal showed: {:?}", self.screen);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
