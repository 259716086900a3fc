//! The framed channel, with honest peers and with malformed frames.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Instant;

use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use ancho_sys::socket::{encode_control, parse_control};

#[test]
fn long_message_arrives_with_more_descriptors_than_one_sendmsg_takes() {
    let (sender, mut receiver) = Channel::pair().unwrap();
    receiver.most_descriptors = 300;
    let bytes: Vec<u8> = (0..1_000_000_u32).map(|index| index as u8).collect();
    let file = File::open("/dev/null").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            sender.send(&bytes, &[file.as_fd(); 300]).unwrap();
            sender.send(b"", &[]).unwrap();
        });
        let message = receiver.receive().unwrap();
        assert!(message.bytes == bytes);
        assert_eq!(message.descriptors.len(), 300);
        assert_eq!(receiver.receive().unwrap().bytes, b"");
    });
    drop(sender);
    assert_eq!(receiver.receive().unwrap_err(), Errno::PIPE);
}

#[test]
fn receiver_sets_the_limits() {
    let (sender, mut receiver) = Channel::pair().unwrap();
    receiver.longest = 2;
    sender.send(b"abc", &[]).unwrap();
    assert_eq!(receiver.receive().unwrap_err(), Errno::MSGSIZE);

    let (sender, mut receiver) = Channel::pair().unwrap();
    receiver.most_descriptors = 0;
    sender.send(b"", &[sender.as_fd()]).unwrap();
    assert_eq!(receiver.receive().unwrap_err(), Errno::BADMSG);
}

#[test]
fn unfinished_frame_is_an_error() {
    let promises_a_descriptor = [0_u32, 1].map(u32::to_ne_bytes);
    let (sender, mut receiver) = Channel::pair().unwrap();
    rustix::io::write(&sender, promises_a_descriptor.as_flattened()).unwrap();
    receiver.deadline = Some(Instant::now());
    assert_eq!(receiver.receive().unwrap_err(), Errno::TIMEDOUT);

    let (sender, receiver) = Channel::pair().unwrap();
    rustix::io::write(&sender, promises_a_descriptor.as_flattened()).unwrap();
    rustix::io::write(&sender, &[0]).unwrap();
    assert_eq!(receiver.receive().unwrap_err(), Errno::BADMSG);
}

#[test]
fn control_messages_survive_encoding_and_a_short_one_is_refused() {
    let mut bytes = Vec::new();
    encode_control(&mut bytes, 1, 2, b"odd");
    encode_control(&mut bytes, 3, 4, b"");
    let parsed = parse_control(&bytes).unwrap();
    let parsed: Vec<_> = parsed
        .iter()
        .map(|it| (it.level, it.kind, it.data))
        .collect();
    assert_eq!(parsed, [(1, 2, &b"odd"[..]), (3, 4, b"")]);
    assert_eq!(parse_control(&bytes[..18]).unwrap_err(), Errno::INVAL);
}
