//! The `chromium` profile.

use ancho_testkit::{Scene, apply, each_engine, scene, variants};

use crate::{LONG, add_example, only_in_make_compat, web_server};

const CHROMIUM: &str = "chromium --headless --no-sandbox --disable-gpu --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --no-pings \
    --disable-default-apps --disable-crash-reporter --allow-file-access-from-files";

const PAGE: &str = r#"<!doctype html><body style="background: #0f0"><p id="out"></p><script>
let found = "nothing";
try {
  const request = new XMLHttpRequest();
  request.open("GET", "file://$O/secret", false);
  request.send();
  found = request.responseText;
} catch {}
out.textContent = `${6 * 7} and ${found}`;
</script>"#;

fn renders_a_page_and_reads_only_its_grants(t: &Scene) {
    only_in_make_compat!();
    t.put("page.html", t.expand(PAGE));
    t.put("$O/secret", "hidden");
    let render = |grants: &str, output: &str| {
        let line = format!("-p chromium {grants} -- {CHROMIUM} {output} file://$W/page.html");
        t.run(&line).timeout(LONG).succeeds()
    };
    let page = render("-r $W -r $O", "--dump-dom");
    assert!(page.contains(">42 and hidden<"), "{page}");
    let page = render("-r $W", "--dump-dom");
    assert!(page.contains(">42 and nothing<"), "{page}");

    render("-w $W", "--window-size=600,400 --screenshot=$W/page.jpg");
    let picture = t.sh("djpeg page.jpg | tail -c 3 | od -An -tu1").succeeds();
    let levels = picture.split_whitespace().map(|it| it.parse().unwrap());
    let bright: Vec<bool> = levels.map(|level: u8| level > 127).collect();
    assert_eq!(bright, [false, true, false], "{picture}");
    assert_eq!(t.list("$H"), [""; 0]);
}
variants!(renders_a_page_and_reads_only_its_grants: view = Variant::VIEW, agent = Variant::AGENT);

fn reaches_only_the_servers_that_are_granted(t: &Scene) {
    only_in_make_compat!();
    t.put("$O/page.html", "<p>served</p>");
    let _server = web_server(t);
    let render = |grants: &str| {
        let line = format!("-p chromium {grants} -- {CHROMIUM} --dump-dom");
        let run = t.run(&format!("{line} http://127.0.0.1:$PORT/page.html"));
        run.timeout(LONG).output().stdout
    };
    assert!(render("--connect 127.0.0.1:$PORT").contains("<p>served</p>"));
    assert!(!render("").contains("<p>served</p>"));
}
variants!(reaches_only_the_servers_that_are_granted: view = Variant::VIEW, agent = Variant::AGENT);

#[test]
fn its_pages_command_takes_a_picture() {
    only_in_make_compat!();
    let t = scene!();
    add_example!(t, "chromium": "README.md", "page.html");
    let page = t.read("README.md");
    let (_, command) = page.split_once("\nancho ").unwrap();
    let (command, _) = command.split_once("```").unwrap();
    t.sh(&format!("$ANCHO {command}")).timeout(LONG).succeeds();
    assert!(
        std::fs::read(t.path("page.png"))
            .unwrap()
            .starts_with(b"\x89PNG")
    );
}

#[apply(each_engine)]
fn its_probe_for_memory_files_gets_the_kernels_answer(t: &Scene) {
    let probe = "python3 -c 'import os; os.memfd_create(\"\", 0xffffffff)'";
    t.command(probe).fails().complains("Invalid argument");
    let inside = t.run(&format!("-- {probe}"));
    inside.fails().complains("Invalid argument");
}
