//! Accesses and denials as JSON, for logs and reports.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use super::{Access, Act, Denial, text};

/// `record` with the field `path`. JSON holds only Unicode, so another name is given in
/// hexadecimal as well.
pub fn with_path(mut record: Value, path: impl AsRef<OsStr>) -> Value {
    let path = path.as_ref();
    record["path"] = path.to_string_lossy().into();
    if path.to_str().is_none() {
        let digits = path.as_bytes().iter().map(|byte| format!("{byte:02x}"));
        record["path_hex"] = digits.collect::<String>().into();
    }
    record
}

/// The text of a JSON document, with escapes for the control characters that JSON allows as they
/// are, and that a terminal would obey.
pub fn printable(document: &str) -> String {
    let mut escaped = String::new();
    for c in document.chars() {
        if c == '\n' || text::is_printable(c) {
            escaped.push(c);
        } else {
            let mut units = [0; 2];
            let units = c.encode_utf16(&mut units).iter();
            escaped.extend(units.map(|unit| format!("\\u{unit:04x}")));
        }
    }
    escaped
}

impl Access {
    /// The process, the rights, and what they were for.
    #[doc(hidden)]
    pub fn to_json(&self) -> Value {
        let mut record = match &self.act {
            Act::File { path, rights } => {
                let rights: Vec<String> = rights.privileges().collect();
                with_path(json!({ "rights": rights }), path)
            }
            Act::Foreign(path) => with_path(json!({ "rights": ["exec"] }), path),
            Act::Call { name, .. } => json!({ "rights": ["call"], "call": name }),
            Act::Descriptor(number) => json!({ "rights": ["use"], "descriptor": number }),
            Act::Http { method, url } => {
                json!({ "rights": ["http"], "method": method, "url": url })
            }
            Act::Network(_) => {
                let (right, address) = self.act.on_network().unwrap_or_default();
                json!({ "rights": [right], "address": address })
            }
        };
        record["pid"] = self.process.into();
        record["process"] = self.name.as_str().into();
        record
    }
}

impl Denial {
    /// The access, with its `flag` or its `obstacle`.
    #[doc(hidden)]
    pub fn to_json(&self) -> Value {
        let mut record = self.access.to_json();
        match &self.remedy {
            Ok(flag) => record["flag"] = flag.to_string().into(),
            Err(obstacle) => record["obstacle"] = obstacle.to_string().into(),
        }
        record
    }
}
