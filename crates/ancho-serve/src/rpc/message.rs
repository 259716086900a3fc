//! Lines of JSON on the standard streams, and the values in them.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use ancho_errors::text::describe;
use ancho_sys::Errno;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::Ending;

/// The most bytes in a request.
const LONGEST_LINE: u64 = 512 << 20;

#[derive(Deserialize)]
pub(super) struct Request {
    /// Without one, nothing is answered.
    pub(super) id: Option<Value>,
    pub(super) method: String,
    #[serde(default)]
    pub(super) params: Map<String, Value>,
}

impl Request {
    /// The next request, unless the input has ended. A line that is none is answered with an error.
    pub(super) fn read() -> Option<Request> {
        let mut input = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let length = (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut line);
            let length = length.ok().filter(|length| *length > 0)?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let mut id = Value::Null;
            let fault = if length as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
                input.skip_until(b'\n').ok()?;
                Fault::new(Code::Request, "a request may have 512 MiB")
            } else if line.trim_ascii().is_empty() {
                continue;
            } else {
                match serde_json::from_slice::<Value>(line) {
                    Ok(value) => {
                        id = value["id"].clone();
                        match serde_json::from_value(value) {
                            Ok(request) => return Some(request),
                            Err(error) => Fault::new(Code::Request, error.to_string()),
                        }
                    }
                    Err(error) => Fault::new(Code::Syntax, error.to_string()),
                }
            };
            answer(&id, Err(fault));
        }
    }
}

pub(super) fn parse<T: DeserializeOwned>(parameters: Map<String, Value>) -> Result<T, Fault> {
    let parsed = serde_json::from_value(parameters.into());
    parsed.map_err(|error| Fault::new(Code::Parameters, error.to_string()))
}

pub(super) fn answer(id: &Value, result: Result<Value, Fault>) {
    let mut message = json!({ "jsonrpc": "2.0", "id": id });
    match result {
        Ok(result) => message["result"] = result,
        Err(Fault {
            code,
            message: words,
            data,
        }) => {
            message["error"] = json!({ "code": code as i32, "message": words, "data": data });
        }
    }
    write(&message);
}

/// A client that has gone is noticed at the end of the input.
pub(super) fn write(message: &Value) {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    let _ = io::stdout().write_all(&line);
}

#[derive(Clone, Copy)]
pub(super) enum Code {
    Syntax = -32700,
    Request = -32600,
    Method = -32601,
    Parameters = -32602,
    Version = 1,
    Refused = 2,
    System = 3,
    Ended = 4,
}

/// An error to answer with.
#[derive(Clone)]
pub(super) struct Fault {
    code: Code,
    message: String,
    data: Map<String, Value>,
}

impl Fault {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Fault {
        Fault {
            code,
            message: message.into(),
            data: Map::new(),
        }
    }

    pub(super) fn with(mut self, name: &str, value: impl Into<Value>) -> Fault {
        self.data.insert(name.to_owned(), value.into());
        self
    }
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Fault {
        Fault::new(Code::System, describe(errno)).with("errno", errno.raw_os_error())
    }
}

impl From<&Ending> for Fault {
    fn from(ending: &Ending) -> Fault {
        Fault::new(Code::Ended, format!("the sandbox {}", ending.reason))
    }
}

/// Bytes, as a string of base64.
#[derive(Default)]
pub(super) struct Data(pub(super) Vec<u8>);

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Data, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        bytes
            .map(Data)
            .map_err(|error| Error::custom(format_args!("bad base64: {error}")))
    }
}

pub(super) fn data(bytes: &[u8]) -> Value {
    STANDARD.encode(bytes).into()
}

/// An argument, a path or a variable, which need not be UTF-8.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or {\"base64\": STRING}")]
pub(super) enum Text {
    Unicode(String),
    Bytes { base64: Data },
}

impl From<Text> for OsString {
    fn from(text: Text) -> OsString {
        match text {
            Text::Unicode(text) => text.into(),
            Text::Bytes { base64 } => OsString::from_vec(base64.0),
        }
    }
}

pub(super) fn text(text: &OsStr) -> Value {
    match text.to_str() {
        Some(text) => text.into(),
        None => json!({ "base64": data(text.as_bytes()) }),
    }
}
