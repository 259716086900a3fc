//! What `make fuzz` asks of the rule matcher.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;

use crate::upstream::Upstreams;
use crate::{Request, Rule, Site, Usage};

static DOCS: LazyLock<Rule> = LazyLock::new(|| "GET https://example.org/docs/**".parse().unwrap());

/// Takes a rule on the first line and a path on the second.
pub fn fuzz(input: &[u8]) {
    let Some((text, path)) = str::from_utf8(input)
        .ok()
        .and_then(|it| it.split_once('\n'))
    else {
        return;
    };
    let request = Request {
        method: "GET",
        is_secure: true,
        site: &Site::Name("example.org".to_owned()),
        port: 443,
        path,
    };
    if let Ok(rule) = text.parse::<Rule>() {
        // The proxy gets each rule as text, which must mean the same, unless it has grown too long.
        if let Ok(again) = rule.to_string().parse::<Rule>() {
            assert_eq!(again.allows(&request), rule.allows(&request));
        }
    }
    if let Ok(usage) = text.parse::<Usage>() {
        assert_eq!(usage.to_string().parse(), Ok(usage));
    }
    if let Ok(upstreams) = Upstreams::read(|_| Some(text.to_owned())) {
        upstreams.carry(path, Some(443), None);
    }
    let suggested: Rule = request.narrowest_rule().parse().unwrap();
    assert!(suggested.allows(&request));

    if DOCS.allows(&request) {
        // A server that decodes the path and follows its dots must never leave the folder.
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        assert!(decoded.starts_with("/docs/"));
        assert!(decoded.split(['/', '\\']).all(|segment| segment != ".."));
    }
}
