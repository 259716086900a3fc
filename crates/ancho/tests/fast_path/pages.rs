//! No program can have the kernel read an `open_how` of its own at the sealed pages' address.
//!
//! The secret is a denied file. With `O_PATH` and no `RESOLVE_` flag the kernel would open it.

use ancho_testkit::*;

use crate::{add_raw_probe, each_fast_engine};

const FLAGS: &str = "-w $W --deny $W/secret --env CONFINED=1";

fn prepare(t: &Scene) {
    add_raw_probe(t);
    t.put("secret", "content");
}

/// Asserts that `attack` works outside, and that inside it ends as `expected`, with the library
/// loaded and before that.
fn assert_fails(t: &Scene, attack: &str, expected: &str) {
    let command = |state| format!("$RAW {state} {attack} $W/secret");
    let bare = t.command(&command("cold")).succeeds();
    // Only recent kernels let a process give itself such advice, or move its heap.
    let is_optional = matches!(attack, "process_madvise" | "brk");
    assert!(bare == "found\n" || is_optional, "{attack}: {bare}");
    for state in ["cold", "warm"] {
        let confined = t.run(&format!("{FLAGS} -- {}", command(state))).succeeds();
        assert_eq!(confined.trim(), expected, "{attack}, {state}");
    }
}

#[apply(each_fast_engine)]
fn nothing_unmaps_moves_or_replaces_them(t: &Scene) {
    prepare(t);
    let unmapping = ["munmap", "munmap-from-below", "mremap-away", "brk"];
    let replacing = ["mmap", "mremap-over", "shmat", "remap_file_pages"];
    for attack in unmapping.into_iter().chain(replacing) {
        assert_fails(t, attack, "safe");
    }
}

#[apply(each_fast_engine)]
fn nothing_writes_them(t: &Scene) {
    prepare(t);
    for attack in ["mprotect", "pkey_mprotect", "mremap-alias", "write", "poke"] {
        assert_fails(t, attack, "safe");
    }
}

#[apply(each_fast_engine)]
fn the_filter_takes_no_other_pointer_or_size(t: &Scene) {
    prepare(t);
    assert_fails(t, "pointers", "safe");
}

#[apply(each_fast_engine)]
fn a_child_and_a_new_image_have_them_too(t: &Scene) {
    prepare(t);
    for attack in ["madvise", "process_madvise", "exec"] {
        assert_fails(t, attack, "safe");
    }
}

/// Under `--deny` an untraced process may not execute, so the secret is outside the grants here.
#[apply(each_fast_engine)]
fn a_process_that_leaves_the_tracer_loses_the_fast_path(t: &Scene) {
    add_raw_probe(t);
    t.put("$O/secret", "content");
    t.put("$O/shown", "content");
    for attack in ["traceme", "attach-to-busy", "seize-stopped", "untraced"] {
        let command = |state, file| format!("$RAW {state} {attack} $O/{file}");
        assert_eq!(t.command(&command("cold", "secret")).succeeds(), "found\n");
        for (state, file) in [("cold", "secret"), ("warm", "secret"), ("cold", "shown")] {
            let flags = "-w $W -r $O/shown --env CONFINED=1";
            let confined = t.run(&format!("{flags} -- {}", command(state, file)));
            // Not even a granted file is opened: the call fails before the kernel reads `how`.
            assert_eq!(confined.succeeds(), "safe\n", "{attack}, {state}, {file}");
        }
    }
}

#[apply(each_fast_engine)]
fn a_filter_that_fakes_the_agents_calls_gets_its_process_killed(t: &Scene) {
    prepare(t);
    for attack in ["fake-mmap", "fake-seccomp"] {
        assert_fails(t, attack, "killed");
    }
}

#[apply(each_fast_engine)]
fn a_descriptor_that_is_swapped_while_they_are_mapped_is_never_read(t: &Scene) {
    prepare(t);
    let confined = t.run(&format!("{FLAGS} -- $RAW cold swap $W/secret"));
    assert_eq!(confined.succeeds(), "safe\n");
}

#[apply(each_fast_engine)]
fn a_program_with_a_segment_there_makes_no_call(t: &Scene) {
    const SOURCE: &str = r#"
        #include <fcntl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        __attribute__((section(".how"))) unsigned long how[3] = {O_PATH};
        int main(int argc, char **argv) {
            return syscall(SYS_openat2, AT_FDCWD, argv[argc - 1], how, 24) < 0;
        }"#;
    prepare(t);
    let flags = ["-no-pie", "-Wl,--section-start=.how=0x10000"];
    t.define("LOW", compile_with("low", SOURCE, &flags).display());
    t.command("$LOW $W/secret").succeeds();
    t.run(&format!("{FLAGS} -- $LOW $W/secret"))
        .exits(128 + 9)
        .complains("--no-fast-path");
    t.run(&format!("{FLAGS} --no-fast-path -- $LOW $W/secret"))
        .exits(1);
}
