//! A rule in a shared library, as `<ancho/rule.h>` declares it.
//!
//! Loading one runs its code, which can do anything to this process. So only a process that exists
//! for that one library should load it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, NulError, c_char, c_int, c_long, c_uint};
use std::path::Path;
use std::ptr::null;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::wire::Question;

/// `ANCHO_RULE_VERSION`.
const VERSION: u32 = 1;

/// `struct ancho_call`.
#[repr(C)]
struct RawCall {
    size: u32,
    version: u32,
    name: *const c_char,
    number: c_long,
    pid: c_int,
    tid: c_int,
    args: [u64; 6],
    path: *const c_char,
    flags: c_int,
    access: c_uint,
    address: *const c_char,
    argv: *const *const c_char,
    argument: *const c_char,
}

/// A loaded plug-in.
#[derive(Debug)]
pub(super) struct Plugin {
    /// The calls that it names.
    pub(super) calls: Vec<String>,
    check: unsafe extern "C" fn(*const RawCall) -> c_int,
    argument: Option<CString>,
    _library: Library,
}

fn pointer(text: &Option<CString>) -> *const c_char {
    text.as_deref().map_or(null(), CStr::as_ptr)
}

impl Plugin {
    /// Loads the library at `path`, and hands it `argument`. The error says why it is no plug-in.
    ///
    /// # Safety
    ///
    /// The library's code must be sound, and its exports must have the header's types, with the
    /// list of calls ended by a null.
    pub(super) unsafe fn load(path: &Path, argument: Option<CString>) -> Result<Plugin, String> {
        let lacks = |name| move |_| format!("it does not export {name}");
        let explain = |error: libloading::Error| {
            let text =
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            text.replace(&format!("{}: ", path.display()), "")
        };
        // SAFETY: the caller vouches for the library and its exports.
        unsafe {
            let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(explain)?;
            let check = *library.get(b"check_rule\0").map_err(lacks("check_rule"))?;
            let names = library.get::<*const *const c_char>(b"ancho_rule_calls\0");
            let names = *names.map_err(lacks("ancho_rule_calls"))?;
            type Start = unsafe extern "C" fn(*const c_char) -> c_int;
            let start = library.get::<Start>(b"ancho_rule_init\0");
            if start.is_ok_and(|start| start(pointer(&argument)) == 0) {
                return Err("its ancho_rule_init failed".to_owned());
            }
            let calls = (0..)
                .map(|index| *names.add(index))
                .take_while(|name| !name.is_null());
            let calls = calls.map(|name| CStr::from_ptr(name).to_string_lossy().into_owned());
            Ok(Plugin {
                calls: calls.collect(),
                check,
                argument,
                _library: library,
            })
        }
    }

    /// Whether the plug-in allows a call.
    pub(super) fn allows(&mut self, question: Question) -> Result<bool, NulError> {
        let name = CString::new(question.name)?;
        let path = question.path.map(CString::new).transpose()?;
        let address = question.address.map(CString::new).transpose()?;
        let words = question.argv.into_iter().map(CString::new);
        let words: Vec<CString> = words.collect::<Result<_, _>>()?;
        let argv: Vec<_> = words.iter().map(|it| it.as_ptr()).chain([null()]).collect();
        let call = RawCall {
            size: size_of::<RawCall>() as u32,
            version: VERSION,
            name: name.as_ptr(),
            number: question.number.into(),
            pid: question.pid,
            tid: question.tid,
            args: question.args,
            path: pointer(&path),
            flags: question.flags as c_int,
            access: question.access,
            address: pointer(&address),
            argv: if words.is_empty() {
                null()
            } else {
                argv.as_ptr()
            },
            argument: pointer(&self.argument),
        };
        // SAFETY: the library is still loaded, and all that `call` points to outlives this. A null
        // stream flushes them all: the process is not sure to end by `exit`.
        unsafe {
            let allows = (self.check)(&call) != 0;
            libc::fflush(std::ptr::null_mut());
            Ok(allows)
        }
    }
}
