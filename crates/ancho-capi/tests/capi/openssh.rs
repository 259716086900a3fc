//! Debian's OpenSSH, unchanged, built with its own Capsicum sandbox and started by root.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::time::Duration;

use ancho_cap::Rights;
use ancho_testkit::{Scene, User, eventually, skip};

use crate::installed::{CRATE, prefix};

/// Fetches Debian's source, builds `sshd` alone, and leaves it in the working directory.
const BUILD: &str = "
    $FETCH openssh && cd openssh-*/ && touch configure &&
    ./configure --with-sandbox=capsicum --with-privsep-path=$PWD/../empty --with-privsep-user=nobody \
        --without-openssl --without-zlib --without-hardening \
        CFLAGS=-O0 CPPFLAGS=-I$P/include LDFLAGS='-L$P/lib -Wl,-rpath,$P/lib' LIBS=-lancho &&
    make -s -j2 sshd && cp sshd .. && cd .. && mkdir -m 755 empty &&
    ssh-keygen -q -t ed25519 -N '' -f host && ssh-keygen -q -t ed25519 -N '' -f user
";

#[test]
fn sshd_serves_a_login_with_its_child_in_capability_mode() {
    if std::env::var_os("ANCHO_TEST_COMPAT").is_none() {
        skip!("builds OpenSSH: run `make compat`");
    }
    if !User::current().is_root() {
        skip!("needs root");
    }
    let t = Scene::new();
    let port = t.free_port("PORT");
    t.define("P", prefix().display());
    t.define("FETCH", format!("{CRATE}/../../scripts/fetch-source"));
    let as_root = |line: &str| t.sh(line).user(User::ROOT);
    as_root(BUILD).timeout(Duration::from_secs(1800)).succeeds();

    let server = as_root(
        "exec $PWD/sshd -D -e -f /dev/null -h $PWD/host -o ListenAddress=127.0.0.1:$PORT \
            -o AuthorizedKeysFile=$PWD/user.pub -o StrictModes=no -o PidFile=none",
    )
    .spawn();
    let connect = || TcpStream::connect(("127.0.0.1", port));
    eventually("sshd listens", || connect().is_ok());

    // Until a client has logged in, a child without privilege reads what it sends.
    let mut waiting = BufReader::new(connect().unwrap());
    waiting.read_line(&mut String::new()).unwrap();
    std::io::Write::write_all(waiting.get_mut(), b"SSH-2.0-test\r\n").unwrap();
    let children = |pid: u32| -> Vec<u32> {
        let list = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        list.unwrap_or_default()
            .split_whitespace()
            .flat_map(str::parse)
            .collect()
    };
    eventually("the child is in capability mode", || {
        let grandchildren = children(server.pid()).into_iter().flat_map(children);
        grandchildren.flat_map(ancho_cap::inspect).any(|child| {
            let input = child.descriptors[0]
                .limit
                .as_ref()
                .map(|limit| limit.rights());
            child.sandboxed == Some(true) && input == Some(Rights::empty())
        })
    });

    let login = "ssh -F /dev/null -i user -p $PORT -o BatchMode=yes -o StrictHostKeyChecking=no \
        -o UserKnownHostsFile=/dev/null root@127.0.0.1 echo served";
    assert_eq!(as_root(login).succeeds(), "served\n");
}
