//! The System V objects of one sandbox.

use std::sync::Mutex;

use ancho_sys::Errno;

use crate::janitor::Janitor;
use crate::kind::is_own_segment;
use crate::{Kind, Result, lock};

/// A quarter of the segments that a host allows by default, which all of its users share.
pub(crate) const MOST_OBJECTS: usize = 1024;

/// The System V objects of one sandbox. Dropping this removes them.
#[derive(Debug)]
pub struct Objects {
    most_bytes: u64,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    objects: Vec<Object>,
    /// Started with the first object.
    janitor: Option<Janitor>,
    has_ended: bool,
}

#[derive(Debug)]
struct Object {
    kind: Kind,
    id: i32,
    key: i32,
    size: u64,
    /// A segment that has been removed lasts, and can be attached, until nobody has it attached.
    is_removed: bool,
}

impl Object {
    fn exists(&self) -> bool {
        !self.is_removed || is_own_segment(self.id)
    }
}

impl Table {
    fn find(&mut self, kind: Kind, id: i32) -> Result<&mut Object> {
        let mut objects = self.objects.iter_mut();
        let found = objects.find(|it| (it.kind, it.id) == (kind, id) && it.exists());
        found.ok_or(Errno::INVAL)
    }
}

impl Objects {
    pub(crate) fn new(most_bytes: Option<u64>) -> Objects {
        Objects {
            most_bytes: most_bytes.unwrap_or(u64::MAX),
            table: Mutex::default(),
        }
    }

    /// `shmget`, `semget` or `msgget`. `size` is in bytes or semaphores, and zero for a queue.
    pub fn get(&self, kind: Kind, key: i32, size: u64, flags: i32) -> Result<i32> {
        const EXCLUSIVE: i32 = libc::IPC_CREAT | libc::IPC_EXCL;
        let mut table = lock(&self.table);
        let has_key = |it: &&Object| (it.kind, it.key) == (kind, key) && !it.is_removed;
        match table.objects.iter().find(has_key) {
            _ if key == libc::IPC_PRIVATE => {}
            Some(_) if flags & EXCLUSIVE == EXCLUSIVE => return Err(Errno::EXIST),
            Some(object) if size > object.size => return Err(Errno::INVAL),
            Some(object) => return Ok(object.id),
            None if flags & libc::IPC_CREAT == 0 => return Err(Errno::NOENT),
            None => {}
        }
        let Table {
            objects,
            janitor,
            has_ended,
        } = &mut *table;
        objects.retain(Object::exists);
        if *has_ended || objects.len() >= MOST_OBJECTS {
            return Err(Errno::NOSPC);
        }
        let janitor = match janitor {
            Some(janitor) => janitor,
            none => none.insert(Janitor::start().or(Err(Errno::NOMEM))?),
        };
        // The kernel judges the size first.
        let id = kind.create(size, flags)?;
        let held = objects.iter().map(|it| it.kind.bytes(it.size));
        let is_too_much = held.fold(kind.bytes(size), u64::saturating_add) > self.most_bytes;
        if is_too_much || janitor.remember(kind, id).is_err() {
            kind.remove(id)?;
            return Err(Errno::NOMEM);
        }
        objects.push(Object {
            kind,
            id,
            key,
            size,
            is_removed: false,
        });
        Ok(id)
    }

    /// Whether the sandbox made the object that has this identifier.
    pub fn contains(&self, kind: Kind, id: i32) -> bool {
        lock(&self.table).find(kind, id).is_ok()
    }

    /// `IPC_SET`, from the structure that `read` copies.
    pub fn set(
        &self,
        kind: Kind,
        id: i32,
        read: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        lock(&self.table).find(kind, id)?;
        kind.set(id, read)
    }

    /// `IPC_RMID`.
    pub fn remove(&self, kind: Kind, id: i32) -> Result<()> {
        let mut table = lock(&self.table);
        table.find(kind, id)?.is_removed = true;
        let removed = kind.remove(id);
        (table.objects).retain(|it| !it.is_removed || it.kind == Kind::Segment);
        if let Some(janitor) = &table.janitor {
            // This fails only if there is no janitor left to mislead.
            let _ = janitor.forget(kind, id);
        }
        removed
    }

    /// Removes every object, and makes no more.
    pub fn end(&self) {
        let mut table = lock(&self.table);
        table.has_ended = true;
        for object in table.objects.drain(..).filter(|it| !it.is_removed) {
            // The user may have removed it from outside.
            let _ = object.kind.remove(object.id);
        }
        table.janitor = None;
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        self.end();
    }
}
