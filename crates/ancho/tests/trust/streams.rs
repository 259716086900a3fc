//! Output through slow, shared and closed pipes arrives as it does outside, or the run fails.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use ancho_testkit::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A pipe that the scene's user may reopen.
pub fn pipe(t: &Scene) -> (PipeReader, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    t.user.own_descriptor(&reader);
    (reader, writer)
}

/// A pipe whose reader has left.
pub fn closed_pipe(t: &Scene) -> PipeWriter {
    let (reader, writer) = pipe(t);
    close(reader, &writer);
    writer
}

/// Closes a reader, and waits for the children that other tests are starting to drop their copies.
fn close(reader: PipeReader, writer: &PipeWriter) {
    drop(reader);
    eventually("the pipe has no reader", || {
        let mut watched = [PollFd::new(writer, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())) == Ok(1)
    });
}

/// Waits until a pipe holds much. Writes that leave gaps in its buffers fill it long before 64 KiB.
fn wait_until_full(reader: &PipeReader) {
    let queued = || rustix::io::ioctl_fionread(reader).unwrap();
    eventually("the pipe fills", || queued() > 24 * 1024);
}

/// Lets the pipe fill, and then reads to its end in pieces so small that it stays full.
pub fn read_slowly(mut reader: PipeReader) -> String {
    wait_until_full(&reader);
    let (mut text, mut piece) = (Vec::new(), [0; 16]);
    loop {
        let limit = scaled(Duration::from_secs(60)).try_into().unwrap();
        let mut watched = [PollFd::new(&reader, PollFlags::IN)];
        let ready = rustix::io::retry_on_intr(|| poll(&mut watched, Some(&limit)));
        assert_eq!(ready, Ok(1), "timed out reading the pipe");
        // That many bytes can be read without waiting.
        let mut queued = rustix::io::ioctl_fionread(&reader).unwrap() as usize;
        if queued == 0 {
            return String::from_utf8(text).unwrap();
        }
        while queued > 0 {
            let length = reader.read(&mut piece).unwrap();
            text.extend(&piece[..length]);
            queued = queued.saturating_sub(length);
        }
    }
}

/// Starts a command with `writer` as its standard output, and its standard error on a pipe.
pub fn start(command: Cmd, writer: &PipeWriter) -> Child {
    let mut command = command.into_std();
    command.stdin(Stdio::null()).stderr(Stdio::piped());
    command.stdout(writer.try_clone().unwrap()).spawn().unwrap()
}

/// The status as a shell gives it.
#[track_caller]
pub fn status(child: &mut Child) -> i32 {
    eventually("the run ends", || child.try_wait().unwrap().is_some());
    let status = child.wait().unwrap();
    status.code().or(status.signal().map(|n| 128 + n)).unwrap()
}

fn numbers(last: usize) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

fn add_writer(t: &Scene) {
    let program = compile("streams", include_str!("streams.c"));
    t.define("STREAMS", program.display());
}

#[apply(each_engine_and_lean)]
fn output_that_is_cut_by_a_timeout_gives_124(t: &Scene) {
    let (_reader, writer) = pipe(t);
    let mut run = start(t.run("--timeout 1s -- seq 20000"), &writer);
    assert_eq!(status(&mut run), 124);
}

#[apply(each_engine_and_lean)]
fn a_slow_reader_gets_everything(t: &Scene) {
    let (reader, writer) = pipe(t);
    let mut run = start(t.run("--timeout 5m -- seq 100000"), &writer);
    drop(writer);
    assert!(read_slowly(reader) == numbers(100_000));
    assert_eq!(status(&mut run), 0);
}

#[apply(each_engine_and_lean)]
fn lines_stay_whole_among_several_sandboxes(t: &Scene) {
    add_writer(t);
    let (reader, writer) = pipe(t);
    let runs = ["a", "b", "c", "d"]
        .map(|letter| start(t.run(&format!("-- $STREAMS lines {letter} 3000")), &writer));
    drop(writer);
    let text = read_slowly(reader);
    for line in text.lines() {
        let is_whole = [99, 2999, 4095].contains(&line.len());
        assert!(
            is_whole && line.replace(&line[..1], "").is_empty(),
            "{line}"
        );
    }
    assert_eq!(text.lines().count(), 4 * 3000);
    assert_eq!(runs.map(|mut run| status(&mut run)), [0; 4]);
}

#[apply(each_engine_and_lean)]
fn the_first_write_to_a_closed_pipe_fails(t: &Scene) {
    let writer = closed_pipe(t);
    for (script, expected) in [
        ("echo hi", 141),
        ("trap \"\" PIPE; echo hi || exit 7", 7),
        ("true", 0),
    ] {
        for command in [t.sh(script), t.run_sh("", script)] {
            assert_eq!(status(&mut start(command, &writer)), expected, "{script}");
        }
    }
}

/// The numbers need more than one pipe and less than two.
#[apply(each_engine_and_lean)]
fn a_reader_that_leaves_with_output_to_come_fails_the_run(t: &Scene) {
    for command in [t.command("seq 20000"), t.run("-- seq 20000")] {
        let (reader, writer) = pipe(t);
        let mut run = start(command, &writer);
        wait_until_full(&reader);
        drop(reader);
        assert_eq!(status(&mut run), 141);
    }
}

#[apply(each_engine_and_lean)]
fn a_reader_that_leaves_with_everything_fails_nothing(t: &Scene) {
    let (mut reader, writer) = pipe(t);
    let script = "echo hi; until [ -e left ]; do sleep 0.01; done";
    let mut run = start(t.run_sh("-r $W", script), &writer);
    reader.read_exact(&mut [0; 3]).unwrap();
    close(reader, &writer);
    t.put("left", "");
    assert_eq!(status(&mut run), 0);
}

#[apply(each_engine_and_lean)]
fn output_that_fits_in_the_pipe_needs_no_reader_until_the_end(t: &Scene) {
    let script = "for i in $(seq 600); do printf %099d\\\\n $i; done";
    for command in [t.sh(script), t.run_sh("", script)] {
        let (reader, writer) = pipe(t);
        assert_eq!(status(&mut start(command, &writer)), 0);
        drop(writer);
        assert_eq!(io::read_to_string(reader).unwrap().len(), 60_000);
    }
}

#[apply(each_engine_and_lean)]
fn sigterm_ends_a_run_whose_reader_has_stalled(t: &Scene) {
    let (reader, writer) = pipe(t);
    let mut run = start(t.run("-- yes"), &writer);
    wait_until_full(&reader);
    rustix::process::kill_process(rustix::process::Pid::from_child(&run), Signal::TERM).unwrap();
    assert_eq!(status(&mut run), 143);
}

#[apply(each_engine_and_lean)]
fn a_nonblocking_pipe_gives_eagain_and_loses_nothing(t: &Scene) {
    add_writer(t);
    let (reader, writer) = pipe(t);
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let mut run = start(t.run("-- $STREAMS nonblocking"), &writer);
    drop(writer);
    let mut said = String::new();
    let mut errors = BufReader::new(run.stderr.take().unwrap());
    errors.read_line(&mut said).unwrap();
    let received = io::read_to_string(reader).unwrap().len();
    assert_eq!(said, format!("EAGAIN {received}\n"));
    assert_eq!(status(&mut run), 0);
}

#[apply(each_engine_and_lean)]
fn two_streams_on_one_pipe_keep_their_order(t: &Scene) {
    let script = "for i in $(seq 1 2 4000); do echo $i; echo $((i + 1)) >&2; done";
    let both = t.sh("$RUN -- sh -c \"$0\" 2>&1").arg(script);
    assert!(both.succeeds() == numbers(4000));
}

#[apply(each_engine_and_lean)]
fn a_nested_run_keeps_a_stream_closed(t: &Scene) {
    let nested = t.sh("$RUN -- $ANCHO run -- /bin/echo hi >&-").fails();
    nested.complains("Bad file descriptor");
}

#[apply(each_engine_and_lean)]
fn a_closed_stream_stays_closed(t: &Scene) {
    for command in [
        "/bin/echo hi >&-",
        "cat <&-",
        "sh -c 'echo hi >&2' 2>&-",
        "test -e /proc/self/fd/1 >&-",
    ] {
        let bare = t.sh(command).fails();
        let confined = t.sh(&format!("$RUN -- {command}")).fails();
        assert_eq!(
            (bare.code(), bare.stderr),
            (confined.code(), confined.stderr)
        );
    }
}
