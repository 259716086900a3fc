//! What the table traps for a sandbox.

use ancho_agent::{Table, Traps};
use ancho_sys::Sysno;
use libc::{O_CREAT, O_EXCL, O_NOFOLLOW, O_RDWR, O_TRUNC, O_WRONLY};

fn traps_open(traps: Traps, flags: i32) -> bool {
    Table::new(traps).is_trapped(Sysno::openat, &[0, 0, flags as u64, 0, 0, 0])
}

#[test]
fn a_pipe_traps_only_the_opens_that_could_reach_it() {
    const O_EMPTYPATH: i32 = 1 << 26;
    for harmless in [O_WRONLY | O_CREAT | O_EXCL, O_RDWR | O_NOFOLLOW] {
        assert!(!traps_open(Traps::REOPEN, harmless));
        assert!(traps_open(Traps::REOPEN, harmless | O_EMPTYPATH));
        assert!(traps_open(Traps::REOPEN | Traps::OPEN_WRITE, harmless));
    }
    assert!(traps_open(Traps::REOPEN, O_WRONLY | O_CREAT | O_TRUNC));
    assert!(traps_open(Traps::REOPEN, O_WRONLY | O_EXCL));
    assert!(traps_open(Traps::REOPEN | Traps::PTYS, O_RDWR | O_NOFOLLOW));
}

#[test]
fn each_delegated_call_is_listed_with_the_traps_that_cause_it() {
    let table = Table::new(Traps::CHANGE | Traps::OWNERS);
    let causes = |wanted| {
        let rows = table.delegated().filter(|(call, _)| *call == wanted);
        rows.map(|(_, traps)| traps).collect::<Vec<_>>()
    };
    assert_eq!(causes(Sysno::renameat2), [Traps::CHANGE]);
    assert_eq!(causes(Sysno::fstat), [Traps::OWNERS]);
    assert_eq!(causes(Sysno::flock), [Traps::empty()]);
    assert_eq!(causes(Sysno::openat), []);
}
