//! A command on a pty of the test's own.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcgetpgrp, tcsetwinsize};

use crate::{Scene, eventually};

/// A script that leads a session on a new pty, and is killed when this is dropped.
pub struct Terminal<'a> {
    scene: &'a Scene,
    master: File,
    child: Child,
    screen: String,
    /// How much of `screen` has been matched.
    seen: usize,
}

impl<'a> Terminal<'a> {
    /// Starts a `sh` script.
    pub fn start(scene: &'a Scene, script: &str) -> Terminal<'a> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let pty = ioctl_tiocgptpeer(&master, flags).unwrap();
        scene.user.own_descriptor(&pty);
        let stream = || pty.try_clone().unwrap();
        let shell = scene.command("setsid --ctty sh -c");
        let mut shell = shell.arg(scene.expand(script)).into_std();
        let child = shell.stdin(stream()).stdout(stream()).stderr(stream());
        Terminal {
            scene,
            child: child.spawn().unwrap(),
            master: master.into(),
            screen: String::new(),
            seen: 0,
        }
    }

    /// Starts an interactive bash that does not echo, and waits for its `prompt>`.
    pub fn shell(scene: &'a Scene) -> Terminal<'a> {
        let bash = "stty -echo; exec env 'PS1=prompt>' bash --norc --noediting -i";
        let mut terminal = Terminal::start(scene, bash);
        terminal.expect("prompt>");
        terminal
    }

    /// The process id of the script.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The pty's path.
    pub fn name(&self) -> String {
        ptsname(&self.master, []).unwrap().into_string().unwrap()
    }

    /// The process group in the foreground.
    pub fn foreground(&self) -> Pid {
        tcgetpgrp(&self.master).unwrap()
    }

    /// Types `keys`.
    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line, with the scene's names replaced.
    pub fn enter(&mut self, line: &str) {
        self.press(&(self.scene.expand(line) + "\n"));
    }

    /// Changes the window's size.
    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&self.master, size).unwrap();
    }

    /// All that has been read from the terminal.
    pub fn screen(&self) -> &str {
        &self.screen
    }

    /// What has been shown since the last match.
    pub fn news(&mut self) -> &str {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = self.master.read(&mut chunk) {
            self.screen += &String::from_utf8_lossy(&chunk[..length]);
        }
        &self.screen[self.seen..]
    }

    /// Waits until `text` is shown after the last match.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        eventually(&format!("the terminal shows {text:?}"), || {
            let Some(start) = self.news().find(text) else {
                return false;
            };
            self.seen += start + text.len();
            true
        });
    }

    /// Lets the next match be anywhere on the screen.
    pub fn rewind(&mut self) {
        self.seen = 0;
    }

    /// Waits for the prompt of [`Terminal::shell`], and asserts its last command's status.
    #[track_caller]
    pub fn expect_status(&mut self, status: i32) {
        self.expect("prompt>");
        self.enter("echo status=$?.");
        self.expect(&format!("status={status}."));
        self.expect("prompt>");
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

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the terminal showed: {:?}", self.screen);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
