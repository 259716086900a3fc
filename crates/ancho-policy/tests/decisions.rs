//! The decision function, case by case.

use std::path::Path;

use ancho_policy::{Authority, Grant, Pattern, PatternError, PrivilegeError, Privileges, Rights};

fn authority(grants: &[Grant], denials: &[&str]) -> Authority {
    let mut authority = Authority::default();
    grants.iter().for_each(|grant| authority.grant(grant));
    for denial in denials {
        authority.deny(&Pattern::parse(denial, Path::new("/w")).unwrap());
    }
    authority
}

fn rights(authority: &Authority, path: &str) -> Rights {
    authority.at(Path::new(path)).rights()
}

fn privileges(text: &str) -> Privileges {
    text.parse().unwrap()
}

#[test]
fn the_most_specific_grant_decides_in_any_order() {
    let grants = [Grant::read("/w/.git/hooks"), Grant::write("/w")];
    let authority = authority(&grants, &[]);
    assert_eq!(rights(&authority, "/w/.git/config"), Rights::READ_WRITE);
    assert_eq!(rights(&authority, "/w/.git/hooks/a"), Rights::READ_ONLY);
    assert_eq!(rights(&authority, "/work"), Rights::empty());
}

#[test]
fn an_additive_grant_takes_nothing_away() {
    let grants = [Grant::write("/w"), Grant::read("/w/tool").additive()];
    assert_eq!(
        rights(&authority(&grants, &[]), "/w/tool"),
        Rights::READ_WRITE
    );
}

#[test]
fn only_the_way_to_a_grant_is_visible() {
    let authority = authority(&[Grant::read("/home/a/project")], &[]);
    let visible = |path: &str| authority.at(Path::new(path)).is_visible();
    assert!(visible("/home") && visible("/home/a") && visible("/home/a/project/x"));
    assert!(!visible("/home/b") && !visible("/home/a/.ssh"));
}

#[test]
fn a_modifier_reaches_one_level() {
    let authority = authority(&[Grant::new("/w", privileges("+lookup with {+read}"))], &[]);
    assert_eq!(rights(&authority, "/w/a"), Rights::READ);
    assert_eq!(rights(&authority, "/w/a/b"), Rights::empty());
}

#[test]
fn each_grant_derives_on_its_own() {
    let grants = [
        Grant::new("/w", Rights::LOOKUP).additive(),
        Grant::new("/w/notes", Rights::READ).additive(),
    ];
    assert_eq!(
        rights(&authority(&grants, &[]), "/w/notes/a"),
        Rights::LOOKUP
    );
}

#[test]
fn incomparable_creation_modifiers_are_not_merged() {
    let grants = ["+create-file with {+read}", "+create-file with {+append}"]
        .map(|text| Grant::new("/w", privileges(text)));
    let authority = authority(&grants, &[]);
    let place = authority.at(Path::new("/w"));
    assert_eq!(
        place.created(Rights::CREATE_FILE).unwrap().rights(),
        Rights::READ
    );
}

#[test]
fn a_denial_wins_and_covers_what_is_beneath() {
    let grants = [Grant::write("/"), Grant::write("/w/keys/a.pem")];
    let authority = authority(&grants, &["**/.env", "keys/*.pem", "./a[1]"]);
    for path in [
        "/.env",
        "/w/a/b/.env",
        "/w/.env/x",
        "/w/keys/a.pem",
        "/w/a[1]",
        "/w/a1",
    ] {
        assert_eq!(rights(&authority, path), Rights::LOOK, "{path}");
    }
    for path in ["/w/.envrc", "/w/keys/sub/a.pem", "/x/keys/a.pem"] {
        assert_eq!(rights(&authority, path), Rights::READ_WRITE, "{path}");
    }
}

#[test]
fn a_wildcard_stands_for_a_whole_character() {
    let authority = authority(&[], &["?.key", "caf[éè]", "[а-я].pem", r"?\\xc3"]);
    let is_denied = |name: &str| authority.at(&Path::new("/w").join(name)).is_denied();
    for name in ["a.key", "é.key", "鍵.key", "café", "ж.pem", r"é\xc3"] {
        assert!(is_denied(name), "{name}");
    }
    for name in ["éé.key", "é-key", "cafê", "é.pem"] {
        assert!(!is_denied(name), "{name}");
    }
}

#[test]
fn a_directory_cannot_move_out_from_under_a_denial() {
    let authority = authority(&[Grant::write("/w")], &["**/.env", "keys/*.pem"]);
    let harmless = |from: &str, to: &str| {
        let to = authority.at(Path::new(to));
        authority.at(Path::new(from)).gains_nothing_at(&to, true)
    };
    assert!(harmless("/w/a", "/w/b/c"));
    assert!(!harmless("/w/keys", "/w/b") && !harmless("/w/b", "/w/keys"));
}

#[test]
fn malformed_patterns_are_refused() {
    let parse = |text: &str| Pattern::parse(text, Path::new("/w")).unwrap_err();
    assert_eq!(parse(""), PatternError::Empty);
    assert_eq!(parse("*/../a"), PatternError::ParentOfGlob);
    assert!(matches!(parse("a[b"), PatternError::Malformed(_)));
}

#[test]
fn privileges_print_as_they_parse() {
    let text = "+read,+lookup with {+stat,+lookup with {}},+create-file with {+append}";
    assert_eq!(privileges(text).to_string(), text);
    assert_eq!(
        privileges(" +create_dir , +read ").to_string(),
        "+read,+create-dir"
    );
}

#[test]
fn malformed_privileges_are_refused() {
    let parse = |text: &str| text.parse::<Privileges>().unwrap_err();
    assert_eq!(parse("+raed"), PrivilegeError::Unknown("raed".into()));
    assert_eq!(
        parse("+read,+read"),
        PrivilegeError::Repeated("read".into())
    );
    assert_eq!(
        parse("+read with {+stat}"),
        PrivilegeError::NotDeriving("read".into())
    );
    assert_eq!(parse(&"+lookup with {".repeat(99)), PrivilegeError::TooDeep);
    assert!(matches!(parse("read"), PrivilegeError::Syntax { .. }));
}

#[test]
fn an_intersection_holds_at_every_depth() {
    let deep = privileges("+lookup,+read,+stat");
    let shallow = privileges("+lookup with {+read,+write},+stat");
    let both = deep.intersection(&shallow);
    assert_eq!(both, privileges("+stat,+lookup with {+read}"));
    assert!(deep.covers(&both) && shallow.covers(&both) && !both.covers(&deep));
}
