//! How rules, secrets' hosts and the proxy variables are read, and what they match.

use ancho_http::upstream::Upstreams;
use ancho_http::{Request, Rule, Site, Usage};

fn allows(rule: &str, method: &str, path: &str) -> bool {
    let request = Request {
        method,
        is_secure: true,
        site: &Site::Name("h.test".to_owned()),
        port: 443,
        path,
    };
    let suggested: Rule = request.narrowest_rule().parse().unwrap();
    assert!(suggested.allows(&request), "{suggested} refuses {path}");
    rule.parse::<Rule>().unwrap().allows(&request)
}

#[test]
fn a_rule_allows_its_methods_scheme_and_paths_alone() {
    let docs = "GET,HEAD https://h.test/docs/**";
    assert!(allows(docs, "HEAD", "/docs/") && allows(docs, "GET", "/d%6fcs/a/b"));
    assert!(!allows(docs, "POST", "/docs/a") && !allows(docs, "get", "/docs/a"));
    assert!(!allows(docs, "GET", "/docsx/a") && !allows(docs, "GET", "/Docs/a"));
    assert!(!allows("GET http://h.test:443/**", "GET", "/"));
    assert!(allows("* https://h.test", "PURGE", "/any//path"));
    assert!(!allows("GET https://h.test/", "GET", "/a"));
    let one = "GET https://h.test/{a,b}/*.html";
    assert!(allows(one, "GET", "/b/x.html") && !allows(one, "GET", "/b/x/y.html"));
    assert!(!allows(one, "GET", "/b/key;.html"));
    assert!(allows("GET https://h.test/é*", "GET", "/%c3%a9t"));
    assert!(!allows("GET https://h.test/%2A", "GET", "/a"));
}

#[test]
fn no_spelling_of_dots_leaves_a_folder() {
    for path in [
        "/docs/../key",
        "/docs/%2e%2E/key",
        "/docs/.%2e%2fkey",
        "/docs/%252e%252e/key",
        "/docs/%2525252e%2525252e/key",
        "/docs/..;/key",
        "/docs/..\\key",
        "/docs/..%5ckey",
        "/docs/./key",
        "/docs//key",
        "//docs/key",
        "/docs%2Fkey",
        "/docs/a%00",
        "*",
    ] {
        assert!(!allows("GET https://h.test/docs/**", "GET", path), "{path}");
    }
}

#[test]
fn an_escaped_slash_is_part_of_its_segment() {
    assert!(allows("GET https://h.test/*", "GET", "/@scope%2fname"));
    assert!(allows(
        "GET https://h.test/@scope%2f*",
        "GET",
        "/%40scope%2Fname"
    ));
}

#[test]
fn values_read_alike_however_they_are_typed() {
    let rule: Rule = " get, head\u{a0}HTTPS://H.Test.:443/a%7eb \r\n"
        .parse()
        .unwrap();
    assert_eq!(rule.to_string(), "GET,HEAD https://h.test/a~b");
    let usage: Usage = " KEY @ A.test , [::1]:80\n".parse().unwrap();
    assert_eq!(usage.to_string(), "KEY@a.test,[::1]:80");
    let usage: Usage = "KEY@https://a.test/v1".parse().unwrap();
    assert_eq!(usage.to_string(), "KEY@a.test:443");
}

#[test]
fn a_bad_value_is_refused_with_its_cause() {
    for (text, cause) in [
        ("https://h.test/", "methods are missing"),
        ("GET h.test/a", "does not end in a URL"),
        ("GET ftp://h.test/", "not https or http"),
        ("GET https://h.test/a?b=1", "query"),
        ("GET https://me:pw@h.test/", "password"),
        ("GET https://h.test/a/../b", "`..`"),
        ("GET https://h.test/{a", "%7B"),
        ("GET|PUT https://h.test/", "not a method"),
    ] {
        let error = text.parse::<Rule>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    for text in [
        "KEY",
        "KEY@",
        "@h.test",
        "KEY=1@h.test",
        "KEY@*",
        "KEY@https://*",
    ] {
        assert!(text.parse::<Usage>().is_err(), "{text}");
    }
}

#[test]
fn the_proxy_variables_are_read_as_curl_reads_them() {
    let upstreams = Upstreams::read(|name| match name {
        "HTTPS_PROXY" => Some("me:p%40ss@proxy.test:3128/".to_owned()),
        "no_proxy" => Some("::1, .corp.test,a.test:8443 10.0.0.0/8,<local>".to_owned()),
        _ => None,
    });
    let upstreams = upstreams.unwrap();
    let https = upstreams.https.as_ref().unwrap();
    assert_eq!(https.login, Some((b"me".into(), b"p@ss".into())));
    assert_eq!(format!("{https:?}"), "proxy.test:3128");
    let carries = |name, port| upstreams.carry(name, Some(port), None);
    assert!(carries("a.test", 443) && carries("notcorp.test", 443));
    assert!(!carries("a.test", 8443) && !carries("localhost", 443));
    assert!(!carries("corp.test", 443) && !carries("x.corp.test", 443));
    assert!(!carries("proxy.test", 3128));
    assert!(!upstreams.carry("a.test", Some(443), Some([10, 1, 1, 1].into())));
}
