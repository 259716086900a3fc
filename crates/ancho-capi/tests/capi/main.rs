//! C programs, built against the library as `make install` lays it out, and run as an ordinary user.

mod errors;
mod installed;
mod manual;
mod openssh;
mod packaging;
mod tcpdump;
mod xz;

use ancho_testkit::{Host, Scene, User, Variant};

/// Runs one case on this host, and then as in a container, which refuses `pidfd_getfd`.
fn run_case(program: &'static str, case: &str) {
    for host in [Variant::AUTO, Variant::AUTO.on(Host::Container)] {
        let line = format!("{} {case}", installed::program(program).display());
        Scene::with(host, None).on_host(&line).succeeds();
    }
}

/// A test for each named case of `programs/<program>.c`.
macro_rules! cases {
    ($program:ident: $($case:ident),+ $(,)?) => {
        mod $program {
            $(#[test]
            fn $case() {
                crate::run_case(stringify!($program), stringify!($case));
            })+
        }
    };
}

cases!(mode:
    is_reported_and_inherited,
    covers_threads_that_already_run,
    closes_paths,
    closes_processes,
    closes_addresses,
    closes_ipc_and_system_state,
    closes_source_routes_and_line_disciplines,
    new_udp_socket_hears_nothing,
    at_calls_work_beneath_a_directory,
    at_calls_cannot_escape,
    bad_flags_get_the_answers_of_the_kernel,
    proc_is_closed_beneath_a_directory,
    directory_received_later_works,
    racing_a_path_never_escapes,
    anonymous_shared_memory_works,
    fexecve_runs_a_dynamic_program,
    umask_applies,
    signals_and_job_control_work,
    files_rotate_beneath_one_directory,
    terminal_cannot_be_made_to_signal,
    terminal_cannot_be_swapped_in_to_signal,
    id_of_a_reaped_child_cannot_be_an_owner,
);

cases!(rights:
    each_right_is_needed_and_enough,
    each_right_is_needed_and_enough_in_capability_mode,
    sets_behave,
    only_shrink,
    fcntls_and_ioctls_narrow,
    papers_calls_work,
    helpers_limit_the_standard_streams,
    mapping_cannot_be_made_writable,
    mapping_cannot_be_made_executable,
    appending_cannot_be_undone,
);

cases!(following:
    follow_every_kind_of_dup,
    belong_to_one_descriptor,
    do_not_cling_to_a_number,
    follow_fork_and_stay_in_the_child,
    follow_exec,
    follow_accept,
    follow_openat,
    follow_passing,
    follow_passing_between_monitors,
    follow_passing_to_a_process_without_a_monitor,
    follow_reopening_through_proc,
    follow_every_spelling_of_a_name,
    cannot_be_shed_by_side_doors,
    hold_while_threads_race,
    blocking_calls_wait_and_are_interrupted,
);

cases!(limits:
    works_after_setrlimit_to_zero,
    works_after_raw_limits_of_zero,
    works_after_soft_limits_of_zero,
    works_when_not_dumpable,
    works_under_a_debugger,
    killing_the_monitor_kills_the_program,
    exit_is_seen_when_it_coincides_with_a_call,
);

cases!(procdesc:
    reports_exit_without_sigchld,
    last_close_kills,
    death_of_the_holder_kills,
    daemon_survives,
    works_in_capability_mode,
    rights_are_needed,
    waiting_reaps_once,
    waiting_can_be_interrupted,
    closing_reaps,
    pdwait_reports_each_change,
    pdrfork_copies_or_empties_the_table,
    no_child_starts_without_room_for_its_descriptors,
    a_child_that_is_gone_at_once_still_gets_a_descriptor,
    child_makes_process_descriptors_of_its_own,
);

cases!(compartment:
    holds_only_named_descriptors,
    failures_are_errors,
    unmodified_program_gets_its_streams,
    descendants_die_with_it,
    descendants_cannot_outrun_its_end,
    starts_from_a_threaded_or_monitored_host,
    child_does_not_allocate_in_the_memory_of_its_host,
    stopping_leaves_no_process,
    limits_more_descriptors_than_a_filter_holds,
    closed_descriptor_is_refused,
    waiting_outlasts_the_channel,
    one_thread_sends_while_another_receives,
);

cases!(loading:
    limit_holds_on_the_number_of_the_libraries,
    limit_holds_there_whatever_came_first,
    limit_of_a_library_does_not_cling,
    library_that_stays_open_stays_limited,
    rare_calls_are_refused_as_in_any_process,
    loading_and_stat_survive_threads_and_signals,
    own_allow_list_sees_no_unknown_call,
    program_starts_under_another_listener,
    program_is_checked_through_a_bare_reference,
);

cases!(casper:
    dns_resolves_within_limits,
    net_connects_and_binds_within_limits,
    net_allows_any_port_of_a_host_and_only_narrows,
    fileargs_opens_only_its_files,
    fileargs_without_names_needs_no_service,
    accounts_are_filtered,
    walking_accounts_with_too_little_room_skips_none,
    syslog_honours_its_mask,
    services_can_be_limited,
);

cases!(undumpable:
    every_kind_of_call_works,
    works_if_the_monitor_came_first,
    kept_socket_is_of_no_use_to_the_program,
    stays_closed_to_its_own_user,
    another_thread_cannot_substitute_a_descriptor,
    timeout_of_another_thread_still_comes,
    job_control_and_death_can_come_at_any_point,
    starts_a_compartment,
);

cases!(guards:
    limited_descriptor_needs_no_monitor,
    its_copy_needs_no_monitor,
    file_beneath_a_directory_needs_no_monitor,
    undumpable_program_needs_no_monitor,
    threaded_program_needs_no_monitor,
    limits_hold_on_more_numbers_than_filters_fit,
    program_cannot_fake_a_guard,
    own_filter_does_not_kill_for_a_copy,
);

cases!(freebsd:
    syslog_names_can_be_asked_for_later,
    fileargs_opens_the_descriptors_of_the_program,
    absolute_path_ignores_a_limited_directory,
    held_message_queue_works,
    sync_is_allowed,
    getlogin_answers_as_outside,
    daemon_outlives_its_descriptor_in_capability_mode,
    regular_file_by_mknodat_takes_create,
    old_value_of_a_timer_takes_read,
    two_limited_descriptors_reach_a_process_without_a_monitor,
);

#[test]
fn daemon_confines_itself_after_giving_up_root() {
    if !User::current().is_root() {
        ancho_testkit::skip!("needs root");
    }
    for host in [Variant::AUTO, Variant::AUTO.on(Host::Container)] {
        for case in ["after_setuid", "after_chroot_and_limits_of_zero"] {
            let line = format!("{} {case}", installed::program("undumpable").display());
            Scene::with(host.for_root(true), None)
                .on_host(&line)
                .succeeds();
        }
    }
}

#[test]
fn pdgetpid_names_no_stranger_in_another_namespace() {
    let t = Scene::new();
    if t.sh("unshare -Up true 2>/dev/null; echo $?").succeeds() != "0\n" {
        ancho_testkit::skip!("needs user namespaces");
    }
    t.program(installed::program("freebsd"))
        .arg("pdgetpid_in_another_namespace")
        .succeeds();
}

#[test]
fn trace_shows_each_refusal_of_the_program_and_no_other() {
    let t = Scene::new();
    let traced = t.program(installed::program("freebsd")).arg("is_refused");
    let shown = traced.env("ANCHO_CAP_TRACE", "1").exits(0).stderr;
    let calls = shown.lines().map(|line| line.split([' ', '(']).nth(2));
    let expected = [
        "fstat",
        "cap_rights_limit",
        "pdkill",
        "poll",
        "close_range",
        "mprotect",
        "chdir",
    ];
    assert_eq!(calls.flatten().collect::<Vec<_>>(), expected, "{shown}");
}

#[test]
fn refusals_are_shown_with_their_paths_when_asked() {
    let t = Scene::new();
    let run = || t.program(installed::program("mode")).arg("closes_paths");
    assert_eq!(run().exits(0).stderr, "");
    let shown = run().env("ANCHO_CAP_TRACE", "1").exits(0);
    shown.complains("openat(AT_FDCWD, \"file\") refused: ECAPMODE");
    shown.complains("rename(\"file\", \"other\") refused: ECAPMODE");
}

#[test]
fn refusal_of_a_repeated_call_is_shown_once() {
    let t = Scene::new();
    let shown = t
        .program(installed::program("loading"))
        .arg("own_allow_list_sees_no_unknown_call")
        .env("ANCHO_CAP_TRACE", "1")
        .exits(0);
    let refusal = "openat(AT_FDCWD, \"file\") refused: ECAPMODE";
    assert_eq!(shown.stderr.matches(refusal).count(), 300);
}

#[test]
fn compartment_loads_a_library_through_a_directory() {
    let t = Scene::new();
    t.put("plugin.c", "int answer(void) { return 42; }");
    t.put(
        "user.c",
        "int answer(void); int main(void) { return answer(); }",
    );
    t.sh("mkdir libs && cc -shared -fPIC plugin.c -o libs/libplugin.so && cc user.c -Llibs -lplugin -o user").succeeds();
    t.program(installed::program("compartment"))
        .arg("loads_libraries")
        .succeeds();
}

#[test]
fn monitor_of_root_acts_as_the_user_that_the_program_became() {
    if !User::current().is_root() {
        ancho_testkit::skip!("needs root");
    }
    let t = Scene::with(Variant::AUTO.for_root(true), None);
    t.program(installed::program("limits"))
        .arg("drops_root")
        .succeeds();
}

#[test]
fn setuid_gives_nothing() {
    if !User::current().is_root() {
        ancho_testkit::skip!("needs root");
    }
    let t = Scene::new();
    t.sh("cp /usr/bin/id id && chmod 4755 id")
        .user(User::ROOT)
        .succeeds();
    if t.command("./id -u").succeeds() != "0\n" {
        ancho_testkit::skip!("set-user-ID has no effect here");
    }
    let printed = t
        .program(installed::program("mode"))
        .arg("runs_id")
        .succeeds();
    assert_eq!(printed, format!("{}\n", t.user.uid));
}
