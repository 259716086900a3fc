//! The value of `--http`.

use std::fmt;
use std::str::FromStr;

use ancho_policy::{Network, Ports, Protocol, Target};
use globset::{GlobBuilder, GlobMatcher};

use crate::{Servers, Site, SyntaxError, invalid, path};

const FORM: &str = "write METHODS and a URL, such as 'GET,HEAD https://example.org/docs/**'";
const EVERY_PATH: &str = "/**";
const LONGEST: usize = 4096;

/// The requests that one `--http` allows: `METHODS URL-GLOB`.
#[derive(Clone, Debug)]
pub struct Rule {
    /// In upper case. `*` is any.
    methods: Vec<String>,
    is_secure: bool,
    #[doc(hidden)]
    pub servers: Servers,
    path: GlobMatcher,
}

/// What a rule looks at.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// As it was sent.
    pub method: &'a str,
    /// Whether it came over TLS.
    pub is_secure: bool,
    /// The host that it names.
    pub site: &'a Site,
    /// The port that it is for.
    pub port: u16,
    /// As it was sent, without the query.
    pub path: &'a str,
}

fn usual_port(is_secure: bool) -> Ports {
    Ports::from(if is_secure { 443 } else { 80 })
}

fn origin(is_secure: bool, servers: &Servers) -> String {
    let scheme = if is_secure { "https" } else { "http" };
    format!("{scheme}://{}", servers.text(usual_port(is_secure)))
}

impl Rule {
    /// Grants the rule's host, and holds it to this rule and to any others that name it.
    pub fn add_to(&self, network: &mut Network) {
        let target = Target::Internet {
            protocol: Protocol::Tcp,
            host: self.servers.host.clone(),
            ports: self.servers.ports,
        };
        if !network.connect.contains(&target) {
            network.connect.push(target);
        }
        network.http.push(self.to_string());
    }

    /// Whether it allows the scheme, method and path of `request`, which is for one of its servers.
    #[doc(hidden)]
    pub fn allows(&self, request: &Request<'_>) -> bool {
        let is_method = |own: &String| own == "*" || own == request.method;
        self.is_secure == request.is_secure
            && self.methods.iter().any(is_method)
            && self.allows_path(request.path)
    }

    fn allows_path(&self, sent: &str) -> bool {
        // However a server reads a path, it cannot lead out of the whole site.
        if self.path.glob().glob() == EVERY_PATH {
            return true;
        }
        let path = path::canonical(sent);
        let names_parameters = self.path.glob().glob().contains(';');
        !path::is_ambiguous(sent)
            && self.path.is_match(&path)
            && (names_parameters || self.path.is_match(path::without_parameters(&path)))
    }
}

impl Request<'_> {
    fn origin(&self) -> String {
        let (host, ports) = (self.site.host(), self.port.into());
        origin(self.is_secure, &Servers { host, ports })
    }

    /// Its URL without the query, in printable ASCII.
    pub fn url(&self) -> String {
        self.origin() + &path::canonical(self.path)
    }

    /// Whether servers differ on what its path means.
    pub fn is_ambiguous(&self) -> bool {
        path::is_ambiguous(self.path)
    }

    /// The narrowest value of `--http` that allows it.
    pub fn narrowest_rule(&self) -> String {
        let exact = format!("{} {}", self.method, self.url());
        let whole_site = |method| format!("{method} {}{EVERY_PATH}", self.origin());
        let allows = |text: &String| text.parse::<Rule>().is_ok_and(|rule| rule.allows(self));
        let mut narrower = [exact, whole_site(self.method)].into_iter();
        narrower.find(allows).unwrap_or_else(|| whole_site("*"))
    }
}

fn methods(text: &str) -> Result<Vec<String>, SyntaxError> {
    let words = text.split(',').flat_map(str::split_whitespace);
    let methods: Vec<String> = words.map(str::to_ascii_uppercase).collect();
    let is_plain = |byte: u8| byte.is_ascii_uppercase() || byte == b'-';
    match methods
        .iter()
        .find(|it| *it != "*" && !it.bytes().all(is_plain))
    {
        Some(word) => invalid(format!("{word:?} is not a method; {FORM}")),
        None if methods.is_empty() => invalid(format!("the methods are missing; {FORM}")),
        None => Ok(methods),
    }
}

fn glob(text: &str) -> Result<GlobMatcher, SyntaxError> {
    if text.contains(['?', '#']) {
        return invalid("a rule does not look at the query; write the URL up to its `?` or `#`");
    }
    if path::is_ambiguous(text) {
        return invalid("no request may have `.`, `..` or `//` in its path; write it without them");
    }
    let canonical = path::canonical_glob(text);
    match GlobBuilder::new(&canonical).literal_separator(true).build() {
        Ok(glob) => Ok(glob.compile_matcher()),
        Err(error) => invalid(format!(
            "{}; write a bracket or a brace that is only text as %5B or %7B",
            error.kind()
        )),
    }
}

impl FromStr for Rule {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Rule, SyntaxError> {
        if text.len() > LONGEST || text.matches('{').count() > 16 {
            return invalid("it is too long; write several rules");
        }
        let text = text.trim();
        let (words, url) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
        let Some((scheme, rest)) = url.split_once("://") else {
            return invalid(format!("it does not end in a URL; {FORM}"));
        };
        let is_secure = match scheme.to_ascii_lowercase().as_str() {
            "https" | "wss" => true,
            "http" | "ws" => false,
            _ => return invalid(format!("{scheme:?} is not https or http; {FORM}")),
        };
        let (authority, path) = match rest.find(['/', '?', '#']) {
            Some(start) => rest.split_at(start),
            None => (rest, EVERY_PATH),
        };
        if authority.contains('@') {
            return invalid("a rule has no user or password; write the URL without them");
        }
        Ok(Rule {
            methods: methods(words)?,
            is_secure,
            servers: Servers::parse(authority, usual_port(is_secure))?,
            path: glob(path)?,
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = origin(self.is_secure, &self.servers);
        write!(f, "{} {origin}{}", self.methods.join(","), self.path.glob())
    }
}
