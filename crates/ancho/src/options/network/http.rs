//! The flags for requests and secrets.

use std::ffi::OsStr;

use ancho_http::{Rule, SyntaxError, Usage};
use ancho_policy::{Network, SecretSource};
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Args, Command, Error};

#[derive(Args)]
pub struct HttpOptions {
    /// Connect to the URL's host, and allow only such requests there, as in 'GET,HEAD
    /// https://example.org/docs/**'
    #[arg(long, value_name = "METHODS URL-GLOB")]
    #[allow(rustdoc::bare_urls)]
    http: Vec<Rule>,
    /// Give the program a placeholder in $NAME, and put the real value in its requests to HOST
    #[arg(long, value_name = "NAME@HOST[,HOST]", value_parser = UsageParser)]
    secret: Vec<Usage>,
}

impl HttpOptions {
    pub fn add_to(self, network: &mut Network) {
        for rule in self.http {
            rule.add_to(network);
        }
        let secrets = self.secret.iter();
        (network.secrets).extend(secrets.map(|it| it.with_source(SecretSource::Variable)));
    }
}

/// clap's own error repeats the argument, in which someone may have written the value.
#[derive(Clone)]
struct UsageParser;

impl TypedValueParser for UsageParser {
    type Value = Usage;

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, text: &OsStr) -> Result<Usage, Error> {
        text.to_string_lossy()
            .parse()
            .map_err(|error: SyntaxError| {
                let message = format!("cannot use this --secret\n  help: {error}\n");
                Error::raw(ErrorKind::ValueValidation, message)
            })
    }
}
