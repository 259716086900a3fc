//! Judging one request, and making sure that the server reads it as the proxy did.

use ancho_http::{Rule, Site};
use ancho_proxy_link::wire::{Answer, Question};
use hyper::Method;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, TRANSFER_ENCODING, UPGRADE};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::connection::Connection;
use crate::refusal::Refusal;

/// Many frameworks act on the method that one of these names, in place of the request's own.
const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];
/// Some act on the path that one of these names.
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];

/// The one host that the request names, in its URL, its `Host` header or both.
pub(crate) fn site(request: &Parts) -> Result<Option<Site>, Refusal> {
    let mut named = Vec::from_iter(request.uri.authority().cloned());
    for (count, header) in request.headers.get_all(HOST).iter().enumerate() {
        match Authority::try_from(header.as_bytes()) {
            Ok(authority) if count == 0 => named.push(authority),
            _ => {
                return Err(Refusal::malformed(
                    "the request needs one valid Host header",
                ));
            }
        }
    }
    let mut site = None;
    for authority in named {
        let is_plain = !authority.as_str().contains('@')
            && (authority.port().is_some() || authority.as_str() == authority.host());
        let this = Site::parse(authority.host()).filter(|_| is_plain);
        if this.is_none() {
            return Err(Refusal::malformed(
                "the request's host is no name or address",
            ));
        }
        if site.is_some() && site != this {
            return Err(Refusal::malformed(
                "the URL and the Host header name different hosts",
            ));
        }
        site = this;
    }
    Ok(site)
}

/// Refuses or removes whatever would let later bytes pass unchecked. Says whether the request opens
/// a WebSocket.
pub(crate) fn keep_to_http(request: &mut Parts) -> Result<bool, Refusal> {
    if request.method == Method::CONNECT {
        return Err(Refusal::forbidden(
            "CONNECT could reach any host through this one",
        ));
    }
    let headers = &mut request.headers;
    let codings: Vec<_> = headers.get_all(TRANSFER_ENCODING).iter().collect();
    if codings.len() > 1 || codings.iter().any(|it| !is_word(it, "chunked")) {
        return Err(Refusal::malformed(
            "the only Transfer-Encoding that is passed on is chunked",
        ));
    }
    let upgrades: Vec<_> = headers.get_all(UPGRADE).iter().collect();
    if matches!(upgrades[..], [only] if is_word(only, "websocket")) {
        return Ok(true);
    }
    // A server may ignore an upgrade, so a client that asks for `h2c` goes on without it.
    if headers.remove(UPGRADE).is_some() {
        headers.remove("http2-settings");
        headers.remove(CONNECTION);
    }
    Ok(false)
}

pub(crate) fn is_word(value: &HeaderValue, word: &str) -> bool {
    value.as_bytes().eq_ignore_ascii_case(word.as_bytes())
}

/// Whether a server might leave this method's body unread, and take it for the next request.
pub(crate) fn may_ignore_body(method: &Method) -> bool {
    ![Method::POST, Method::PUT, Method::PATCH].contains(method)
}

/// The headers that a server could take for `name`. CGI, PHP and their kin write each mark as `_`.
fn values_of<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a HeaderValue> {
    let is_mark = |c: char| !c.is_ascii_alphanumeric();
    headers
        .iter()
        .filter(move |(own, _)| own.as_str().split(is_mark).eq(name.split('-')))
        .map(|(_, value)| value)
}

/// Holds `request`, which is for `site`, to the `rules` on that host.
pub(crate) async fn check(
    connection: &Connection,
    rules: &[&Rule],
    request: &Parts,
    site: &Site,
    is_secure: bool,
) -> Result<(), Refusal> {
    if let Some(name) = PATH_OVERRIDES
        .iter()
        .find(|it| values_of(&request.headers, it).next().is_some())
    {
        return Err(Refusal::forbidden(format!(
            "the header {name} would get around --http"
        )));
    }
    let mut methods = vec![request.method.clone()];
    for value in METHOD_OVERRIDES
        .iter()
        .flat_map(|it| values_of(&request.headers, it))
    {
        let method = Method::from_bytes(&value.as_bytes().to_ascii_uppercase());
        methods.push(method.map_err(Refusal::malformed)?);
    }
    for method in &methods {
        let request = ancho_http::Request {
            method: method.as_str(),
            is_secure,
            site,
            port: connection.port(),
            path: request.uri.path(),
        };
        let is_granted = rules.iter().any(|rule| rule.allows(&request));
        if is_granted && !connection.granted.is_watched {
            continue;
        }
        let question = Question::Request {
            method: method.to_string(),
            url: request.url(),
            rule: request.narrowest_rule(),
            is_granted,
        };
        if connection.ask(question).await != Answer::Yes {
            return Err(Refusal::forbidden(explain(rules, &request)));
        }
    }
    Ok(())
}

fn explain(rules: &[&Rule], request: &ancho_http::Request<'_>) -> String {
    let mut text = format!("{} {} is not allowed\n", request.method, request.url());
    if request.is_ambiguous() {
        text += "  servers differ on what its path means: it has `.`, `..`, `//` or a control character\n";
    }
    for rule in rules {
        text += &format!("  the sandbox has --http '{rule}'\n");
    }
    text + &format!("  help: add --http '{}'", request.narrowest_rule())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_is_found_whatever_marks_join_its_words() {
        let mut headers = HeaderMap::new();
        for name in [
            "x-http-method",
            "x_http_method",
            "x.http-method",
            "x-http-methods",
        ] {
            headers.insert(name, HeaderValue::from_static(name));
        }
        let found = Vec::from_iter(values_of(&headers, "x-http-method"));
        assert_eq!(found, ["x-http-method", "x_http_method", "x.http-method"]);
    }
}
