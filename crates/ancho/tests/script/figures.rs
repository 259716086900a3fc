//! The figures of "SHILL: A Secure Shell Scripting Language" (Moore, Dimoulas, King and Chong,
//! OSDI 2014), as printed there, with the `#lang` lines and the bodies that the paper leaves out.

use ancho_testkit::{Scene, apply, each_engine, scene, variants};

use crate::{ambient, blames, gives};

const FIGURE_1: &str = "provide grade :
  {submission : is_file && readonly,
  tests : is_dir && readonly,
  working : dir(+create_dir with full_priv),
  grade_log : is_file && writeable,
  wallet : ocaml_wallet} → void;
";

const FIGURE_3: &str = r#"find_jpg = fun(cur,out) {
  # if cur is a file with extension jpg,
  # output its path to out.
  if is_file(cur) && has_ext(cur, "jpg") then
    append(out, path(cur));

  # if cur is a directory, recur on its contents
  if is_dir(cur) then
    for name in contents(cur) {
      child = lookup(cur, name);
      if !is_syserror(child) then
        find_jpg(child, out);
    }
}
"#;

const FIGURE_4: &str = r#"provide jpeginfo :
  {wallet : native_wallet, out : file(+write,+append),
   arg : file(+read,+path)} → void;

jpeginfo = fun (wallet,out,arg) {
  jpeg_wrapper = pkg_native("jpeginfo",wallet);
  jpeg_wrapper(["-i",arg],stdout = out);
}
"#;

const FIGURE_5: &str = "provide find :
forall X with {+lookup,+contents} .
{cur : X, filter : X → is_bool, cmd : X → void} → void;

find = fun(cur, filter, cmd) {
  if is_file(cur) && filter(cur) then
    cmd(cur);

  # if cur is a directory, recur on its contents
  if is_dir(cur) then
    for name in contents(cur) {
      child = lookup(cur, name);
      if !is_syserror(child) then
        find(child, filter, cmd);
    }
}
";

const FIGURE_6: &str = r#"
require shill/native;
require "jpeginfo.cap";

root = open-dir("/");
wallet = create_wallet();
populate_native_wallet(wallet,root,
  "~/Downloads/jpeginfo",
  "/lib:/usr/local/lib",
  pipe_factory);

dog = open-file("~/Documents/dog.jpg");
jpeginfo(wallet,stdout,dog);"#;

fn put_cap(t: &Scene, name: &str, text: &str) {
    t.put(name, format!("#lang shill/cap\n{text}"));
}

fn put_pictures(t: &Scene) {
    t.put("pictures/pets/dog.jpg", "woof");
    t.put("pictures/list.txt", "");
    t.sh("ln -s pets pictures/link").succeeds();
}

#[apply(each_engine)]
fn figure_1_confines_a_submission(t: &Scene) {
    let body = r#"ocaml_wallet = native_wallet;
        grade = fun (submission, tests, working, grade_log, wallet) {
          sh = pkg_native("sh", wallet);
          ignore(sh([submission, tests, create_dir(working, "mine")], stdout = grade_log));
        }"#;
    put_cap(t, "grade.cap", &format!("{FIGURE_1}{body}"));
    t.put("submission", t.expand(r#"cp "$1/input" "$2/copy"; cat "$2/copy" $W/work/other/answer; echo cheat >>"$1/input""#));
    t.put("tests/input", "question\n");
    t.put("work/other/answer", "answer\n");
    let main = r#"require "grade.cap";
        grade(open-file("submission"), open-dir("tests"), open-dir("work"), open-file("log"), system-wallet());"#;
    ambient(t, main).succeeds();
    assert_eq!([t.read("log"), t.read("tests/input")], ["question\n"; 2]);
    assert_eq!(
        t.sh("sh submission tests work/mine").succeeds(),
        "question\nanswer\n"
    );
}

#[test]
fn figure_3_runs_under_both_of_its_contracts() {
    let t = scene!();
    put_pictures(&t);
    let contracts = [
        "{cur : is_dir ∨ is_file, out : is_file} → void",
        "{cur : dir(+contents, +lookup, +path) ∨ file(+path),\n out : file(+append)} → void",
    ];
    for contract in contracts {
        put_cap(
            &t,
            "find.cap",
            &format!("provide find_jpg :\n{contract};\n{FIGURE_3}"),
        );
        let main = r#"require "find.cap"; find_jpg(open-dir("pictures"), stdout);"#;
        gives(ambient(&t, main), &t.expand("$W/pictures/pets/dog.jpg"));
    }
}

variants!(figures_4_and_6_run_jpeginfo: auto = Variant::AUTO, container = Variant::AGENT);
fn figures_4_and_6_run_jpeginfo(t: &Scene) {
    put_cap(t, "jpeginfo.cap", FIGURE_4);
    t.sh(
        "mkdir -p $H/Downloads/jpeginfo $H/Documents && cp /usr/bin/jpeginfo $H/Downloads/jpeginfo",
    )
    .succeeds();
    t.sh("cjpeg >$H/Documents/dog.jpg")
        .input("P2 3 2 255 0 0 0 0 0 0\n")
        .succeeds();
    let bare = t.sh("jpeginfo -i $H/Documents/dog.jpg").succeeds();
    assert!(bare.contains("3 x"), "{bare}");
    assert_eq!(ambient(t, FIGURE_6).succeeds(), bare + "0\n");
}

#[test]
fn figure_5_lends_privileges_that_it_cannot_use() {
    let t = scene!();
    put_pictures(&t);
    let client = r#"require "find.cap"; provide show : {tree : readonly, out : writeable} -> void;
        show = fun (tree, out) find(tree, fun (f) size(f) > 0, fun (f) append(out, read(f)));"#;
    put_cap(&t, "client.cap", client);
    let main = r#"require "client.cap"; show(open-dir("pictures"), stdout);"#;
    put_cap(&t, "find.cap", FIGURE_5);
    gives(ambient(&t, main), "woof");
    put_cap(&t, "find.cap", &FIGURE_5.replace("cmd(cur);", "size(cur);"));
    blames(ambient(&t, main), "find.cap");
}
