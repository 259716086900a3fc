//! A URL in place of `HOST:PORT`.

use crate::address::{AddressError, invalid};

/// The port of each scheme that has a usual one.
#[rustfmt::skip]
const PORTS: [(&str, u16); 13] = [
    ("http", 80), ("https", 443), ("ws", 80), ("wss", 443), ("ssh", 22), ("git", 9418),
    ("postgres", 5432), ("postgresql", 5432), ("mysql", 3306), ("redis", 6379), ("rediss", 6379),
    ("mongodb", 27017), ("amqp", 5672),
];

/// `PROTOCOL:HOST:PORT` for the URL `scheme://rest`, whatever else that holds.
pub(crate) fn host_and_port(scheme: &str, rest: &str) -> Result<String, AddressError> {
    let scheme = scheme.to_ascii_lowercase();
    // Go lists its proxies, with `direct` as the last resort.
    let rest = rest.strip_suffix(",direct").unwrap_or(rest);
    if rest.contains([',', '|', ' ']) && rest.contains("://") {
        return invalid("this is a list of URLs; write one --connect for each");
    }
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    // Browsers end the host at a backslash, and curl does not.
    if authority.contains('\\') {
        return invalid("the URL has a backslash before its path; write a slash");
    }
    let host = authority.rsplit('@').next().unwrap_or_default();
    if host.is_empty() {
        return invalid("the URL has no host; write one such as https://example.org");
    }
    let protocol = if scheme == "udp" { "udp" } else { "tcp" };
    if host.contains(':') && !host.ends_with(']') {
        return Ok(format!("{protocol}:{host}"));
    }
    // As in `sparse+https` and `git+ssh`.
    let transport = scheme.rsplit('+').next().unwrap_or_default();
    match PORTS.iter().find(|(known, _)| *known == transport) {
        Some((_, port)) => Ok(format!("{protocol}:{host}:{port}")),
        None => invalid(format!(
            "{scheme} has no usual port; write {scheme}://{host}:PORT"
        )),
    }
}

#[cfg(test)]
mod tests {
    use crate::Target;

    #[test]
    fn a_url_is_its_host_and_port() {
        for (url, target) in [
            ("https://example.org", "example.org:443"),
            (" HTTP://Example.ORG/a:1?b=c@d#e\n", "example.org:80"),
            (
                "https://example.org?to=http://other.test",
                "example.org:443",
            ),
            ("https://me:p@ss@example.org:8443/", "example.org:8443"),
            ("sparse+https://*.example.org/index/", "*.example.org:443"),
            ("https://example.org,direct", "example.org:443"),
            ("git+ssh://git@example.org/a.git", "example.org:22"),
            ("http://[::1]/", "[::1]:80"),
            ("http://[::1]:81/", "[::1]:81"),
            ("udp://192.0.2.1:53", "udp:192.0.2.1:53"),
            ("unix:///run/a://b", "unix:/run/a:/b"),
        ] {
            assert_eq!(
                url.parse::<Target>().unwrap(),
                target.parse().unwrap(),
                "{url}"
            );
        }
    }

    #[test]
    fn an_unclear_url_is_refused() {
        for (url, cause) in [
            ("https://", "no host"),
            ("file:///etc", "no host"),
            ("gopher://example.org", "no usual port"),
            ("https://example.org:https/", "not a port"),
            (r"https://example.org\@other.test", "backslash"),
            ("https://example.org/a,https://other.test", "list of URLs"),
        ] {
            let error = url.parse::<Target>().unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
