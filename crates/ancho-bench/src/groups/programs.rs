//! Real programs: Ostia's table 3, and a walk that does little but name paths.

use ancho_testkit::{Host, Scene};

use super::{Named, fetch_source};
use crate::contender::{BARE, Contender};
use crate::results::Unit;
use crate::workload::{TIMEOUT, Workload, finished, timed};

pub const GROUP: &[Named] = &[
    ("build", build),
    ("build-liblzma", liblzma),
    ("du", du),
    ("decompress", decompress),
    ("encode", encode),
];

const MAKEFILE: &str = "\
CFLAGS = -O2 -g -Wall -Iinclude -Isrc -Isrc/common -I.
check: app ; ./app
app: src/main.o $(patsubst %.c,%.o,$(wildcard src/unit*.c)) ; $(CC) -o $@ $^
";

fn build(t: &Scene) -> Workload<'_> {
    const DENYING: &str = "view with a deny";
    for unit in 0..40 {
        let source = format!("#define UNIT {unit}\n{}", include_str!("inputs/unit.c"));
        t.put(&format!("src/unit{unit}.c"), source);
    }
    t.put("src/main.c", "int main(void) { return 0; }\n");
    t.put("Makefile", MAKEFILE);
    t.mkdir("include");
    t.mkdir("src/common");
    let mut contenders = Contender::all();
    if Host::allows_views() {
        let label = DENYING.to_owned();
        contenders.insert(
            2,
            Contender {
                label,
                ..Contender::ancho("view", "--deny **/.env")
            },
        );
    }
    let description =
        "A serial build of 40 C files with `make` and `gcc -O2`; the deny is `**/.env`";
    Workload::new(description, Unit::Seconds, 5)
        .paper("Ostia's table 3 has 1.25×")
        .rows(contenders, |prefix| {
            finished(t.sh("rm -f app src/*.o"))?;
            timed(t.command(&format!("{prefix} make -s")))
        })
        .at_most("view", 1.03, BARE)
        .at_most(DENYING, 1.25, BARE)
        .at_most("agent", 1.4, BARE)
        .at_most("lean", 1.03, BARE)
}

fn liblzma(t: &Scene) -> Workload<'_> {
    const MAKE: &str = "make -s -C xz/src/liblzma";
    fetch_source(
        t,
        "xz-utils",
        "cp -a xz-utils-*/ $O/xz && chmod -R a+rX $O/xz",
    );
    let configure = "cp -a $O/xz . && cd xz && ./configure -q --disable-nls --disable-shared";
    t.sh(configure).timeout(TIMEOUT).succeeds();
    let description = "A serial build of liblzma's static library, from Debian's sources of xz";
    // A round is long, so it has only the sandboxes that trap calls.
    let mut contenders = Contender::all();
    contenders.retain(|it| [BARE, "agent", "lean", "sandlock"].contains(&it.label.as_str()));
    Workload::new(description, Unit::Seconds, 5)
        .paper("Ostia's table 3 has 1.25×")
        .rows(contenders, |prefix| {
            finished(t.command(&format!("{MAKE} clean")))?;
            timed(t.command(&format!("{prefix} {MAKE}")))
        })
        .at_most("agent", 1.4, BARE)
        .at_most("lean", 1.03, BARE)
}

fn du(t: &Scene) -> Workload<'_> {
    // Some systems have folders there that only root can list, for which `du` exits with 1.
    const JOB: &str = "sh -c 'du -s /usr/share || test $? = 1'";
    t.command(JOB).succeeds();
    Workload::new("`du -s /usr/share`, with a warm cache", Unit::Seconds, 7)
        .timing(t, Contender::all(), JOB)
        .at_most("view", 1.05, BARE)
        .at_most("agent", 5.0, BARE)
}

fn decompress(t: &Scene) -> Workload<'_> {
    t.sh("seq 14000000 | gzip -1 >numbers.gz").succeeds();
    Workload::new("`gzip` checking a 30 MB file", Unit::Seconds, 3)
        .paper("Ostia's table 3 has 1.00×")
        .timing(t, Contender::all(), "gzip -t numbers.gz")
}

fn encode(t: &Scene) -> Workload<'_> {
    let wave = (0..3_000_000).map(|i| (f64::from(i).powf(1.2) / 300.0).sin() * 9000.0);
    t.put(
        "sound.raw",
        wave.flat_map(|level| (level as i16).to_le_bytes())
            .collect::<Vec<u8>>(),
    );
    let job = "sh -c 'oggenc --quiet --raw --serial 1 -o sound.ogg sound.raw && cksum sound.ogg'";
    Workload::new("`oggenc` encoding 6 MB of sound", Unit::Seconds, 3)
        .paper("Ostia's table 3 has 1.00×")
        .timing(t, Contender::all(), job)
}
