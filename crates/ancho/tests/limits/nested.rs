//! Limits on an `ancho run` inside another.

use crate::support::*;

#[apply(each_engine)]
fn an_inner_limit_ends_the_inner_run_alone(t: &Scene) {
    add_load(t);
    let nested = |limit: &str, load: &str| {
        let script = format!("$ANCHO run {limit} -- $LOAD {load} >/dev/null; echo $?");
        t.run_sh("--nest -r $ANCHO -r $LOAD", &script).exits(0)
    };
    for (ample, tight, load) in [
        ("--cpu 1m", "--cpu 20ms", "spin 300"),
        ("--memory 256M", "--memory 16M", "memfd 40"),
        ("--processes 99", "--processes 5", "children 40"),
    ] {
        assert_eq!(nested(ample, load).stdout, "0\n", "{ample}");
        assert_eq!(nested(tight, load).complains(tight).stdout, "137\n");
    }
}
