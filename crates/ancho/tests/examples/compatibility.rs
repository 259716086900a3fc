//! The programs that the Ostia paper ran. Each job in `jobs/` prints the same in a sandbox as bare.

use ancho_testkit::{Scene, variants};

use crate::{LONG, choose_port, only_in_make_compat, serve, web_server};

/// Runs `job` bare and then with `grants`, each time in a new `$W/job`, which is its home too.
#[track_caller]
fn same_as_bare(t: &Scene, job: &str, grants: &str, expected: &str) {
    let run = |prefix: &str| {
        t.sh("rm -rf job && mkdir job").succeeds();
        let line = format!("{prefix} env HOME=$W/job PORT=$PORT sh -euc");
        let command = t.sh(&format!("cd job && exec {line} \"$0\"")).arg(job);
        command.timeout(LONG).succeeds()
    };
    let bare = run("");
    assert!(bare.contains(expected), "{bare}");
    assert_eq!(run(&format!("$RUN -w $W/job {grants} --")), bare);
}

/// Tests the job `jobs/NAME.sh`, after `prepare`, whose result lives as long as the test.
macro_rules! job {
    ($name:ident, $prepare:expr, $grants:literal, $expected:literal $(, $gate:ident)?) => {
        fn $name(t: &Scene) {
            $($gate!();)?
            let _prepared = $prepare(t);
            let job = include_str!(concat!("jobs/", stringify!($name), ".sh"));
            same_as_bare(t, job, $grants, $expected);
        }
        variants!($name: view = Variant::VIEW, agent = Variant::AGENT);
    };
}

job! { bash, choose_port, "", "sum 5050" }
job! { tcsh, choose_port, "", "sum 55" }
job! { vim, choose_port, "", "1 pear" }
job! { wget, site, "--connect 127.0.0.1:$PORT", "second page" }
job! { lynx, site, "-r /etc/lynx --connect 127.0.0.1:$PORT", "second page" }
job! { ssh, ssh_server, "-r $W/keys --connect 127.0.0.1:$PORT", "there and back", only_in_make_compat }
job! { ghostscript, choose_port, "-r /var/lib/ghostscript -r /etc/ghostscript -r /etc/papersize", "Typeset", only_in_make_compat }
job! { emacs, choose_port, "-r /etc/emacs", "3628800", only_in_make_compat }
job! { bind, choose_port, "--loopback", "192.0.2.7", only_in_make_compat }
job! { cups, choose_port, "--loopback", "PRINTED WORDS", only_in_make_compat }
job! { x_client, x_server, "--connect unix:@/tmp/.X11-unix/X$PORT", "colours 2", only_in_make_compat }
job! { libreoffice, choose_port, "-r /etc/libreoffice", "Converted words", only_in_make_compat }

fn site(t: &Scene) -> impl Sized {
    t.put("$O/index.html", "<h1>First</h1><a href=next.html>on</a>");
    t.put("$O/next.html", "<p>The <b>second page</b></p>");
    web_server(t)
}

/// An SSH server for the test's user, which only transfers files.
fn ssh_server(t: &Scene) -> impl Sized {
    let port = choose_port(t);
    t.mkdir("keys");
    t.sh(
        "for key in $O/host keys/user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
          echo \"box $(cat $O/host.pub)\" >keys/known",
    )
    .succeeds();
    let server = t.command(
        "/usr/sbin/sshd -D -e -f /dev/null -h $O/host -o ListenAddress=127.0.0.1:$PORT \
         -o PidFile=none -o StrictModes=no -o AuthorizedKeysFile=$W/keys/user.pub \
         -o 'Subsystem=sftp internal-sftp -d $O'",
    );
    serve(server, port)
}

/// An X server whose display number is `$PORT`, on an abstract socket alone.
fn x_server(t: &Scene) -> impl Sized {
    let reserved = crate::listen(t, "PORT");
    let line =
        "Xvfb :$PORT -displayfd 1 -noreset -nolisten tcp -nolisten unix -screen 0 320x240x24";
    let mut server = t.command(line).timeout(LONG).spawn();
    server.read_line();
    (server, reserved)
}
