//! `struct lc_fdlist`: descriptors by name, for a sandbox to be started with.

use std::ffi::{CStr, CString, c_char, c_int};

use ancho_cap::compartment::Options;
use ancho_cap::{Errno, Rights};

use crate::convert::{Out, Text, descriptor, given, open_descriptor, status, store};
use crate::rights;

#[derive(Clone)]
struct Entry {
    /// The subsystem, the class and the name.
    names: [CString; 3],
    fd: c_int,
    rights: Rights,
}

#[derive(Clone, Default)]
pub struct FdList(Vec<Entry>);

/// Joins an entry's place in the list and its names, which cannot contain it, into one name.
const SEPARATOR: char = '\t';

impl FdList {
    pub fn add_to<'a>(&self, mut options: Options<'a>) -> Result<Options<'a>, Errno> {
        for (index, entry) in self.0.iter().enumerate() {
            let fd = open_descriptor(entry.fd)?;
            let names = entry
                .names
                .each_ref()
                .map(|name| name.to_str().unwrap_or_default());
            options = match names {
                ["rtld", "libdir", _] => options.libraries(fd),
                ["stdio", stream @ ("stdin" | "stdout" | "stderr"), _] => {
                    options.descriptor(stream, fd, entry.rights)
                }
                [subsystem, class, name] => {
                    let joined = format!("{index:08}\t{subsystem}\t{class}\t{name}");
                    options.descriptor(&joined, fd, entry.rights)
                }
            };
        }
        Ok(options)
    }

    /// Adds a descriptor by the name that it was handed over with.
    pub fn add_received(&mut self, joined: &str, fd: c_int) {
        let names = match joined.split(SEPARATOR).collect::<Vec<_>>()[..] {
            [_, subsystem, class, name] => [subsystem, class, name],
            ["stdin" | "stdout" | "stderr"] => ["stdio", joined, ""],
            _ => ["", "", joined],
        };
        self.0.push(Entry {
            names: names.map(|name| CString::new(name).unwrap_or_default()),
            fd,
            rights: Rights::all(),
        });
    }

    fn add(&mut self, names: [Text; 3], fd: c_int, rights: Rights) -> Result<(), Errno> {
        let names = names.map(|name| name.get().unwrap_or_default().to_owned());
        if !names.iter().all(|name| {
            name.to_str()
                .is_ok_and(|name| !name.contains([SEPARATOR, '\n']))
        }) {
            return Err(Errno::INVAL);
        }
        descriptor(fd)?;
        self.0.push(Entry { names, fd, rights });
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_new() -> Box<FdList> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_dup(list: &FdList) -> Box<FdList> {
    Box::new(list.clone())
}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_free(_list: Option<Box<FdList>>) {}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_add(
    list: Option<&mut FdList>,
    subsystem: Text,
    class: Text,
    name: Text,
    fd: c_int,
) -> c_int {
    status(|| given(list)?.add([subsystem, class, name], fd, Rights::all()))
}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_addcap(
    list: Option<&mut FdList>,
    subsystem: Text,
    class: Text,
    name: Text,
    fd: c_int,
    mask: u64,
) -> c_int {
    status(|| given(list)?.add([subsystem, class, name], fd, rights::from_mask(mask)?))
}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_append(target: Option<&mut FdList>, source: Option<&FdList>) -> c_int {
    status(|| {
        given(target)?.0.extend_from_slice(&given(source)?.0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_lookup(
    list: Option<&FdList>,
    subsystem: Text,
    class: Text,
    name: Out<'_, *const c_char>,
    fd: Out<'_, c_int>,
    position: Option<&mut c_int>,
) -> c_int {
    let matches = |wanted: Text, actual: &CStr| wanted.get().is_none_or(|wanted| wanted == actual);
    status(|| {
        let mut entries = (1..)
            .zip(&given(list)?.0)
            .skip(position.as_deref().map_or(0, |start| *start as usize));
        let found = entries.find(|(_, entry)| {
            matches(subsystem, &entry.names[0]) && matches(class, &entry.names[1])
        });
        let (next, entry) = found.ok_or(Errno::NOENT)?;
        store(name, entry.names[2].as_ptr());
        store(fd, entry.fd);
        if let Some(position) = position {
            *position = next;
        }
        Ok(())
    })
}
