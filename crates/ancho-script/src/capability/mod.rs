//! Capabilities: an open object, and the contracts that it has crossed.

mod descriptor;
mod directory;
mod pipe;
mod privileges;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ancho_policy::{Privileges, Rights};
use rustix::io::Errno;

use crate::contract::Blame;
use crate::eval::Interpreter;
use crate::fault::{Fault, Result};
use crate::value::{Shared, Value};
pub use descriptor::{Descriptor, duplicate, real_pipe, with_room};
pub use directory::Entry;
pub use pipe::PipeEnd;
pub use privileges::{PrivilegeSet, Refinement};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Directory,
    PipeEnd,
    Socket,
    PipeFactory,
    SocketFactory,
    System,
}

pub enum Object {
    File(Descriptor),
    Directory(Descriptor),
    /// A standard stream, or a pipe between two stages of a pipeline.
    Stream(Descriptor),
    Pipe(PipeEnd),
    /// With whether `socket-bind` has given it an address.
    Socket(Descriptor, AtomicBool),
    PipeFactory,
    SocketFactory,
    /// The read-only use of the system that `ancho run` gives every program.
    System,
}

#[derive(Clone)]
pub struct Capability(Shared<Proxy>);

struct Proxy {
    object: Arc<Object>,
    /// What it had when it was made.
    ceiling: Rights,
    /// Innermost first. An operation must pass them all.
    layers: Vec<Layer>,
}

#[derive(Clone)]
struct Layer {
    set: Shared<PrivilegeSet>,
    /// Whoever received the capability through this layer.
    holder: Blame,
    seal: Option<u64>,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::File => "file",
            Kind::Directory => "directory",
            Kind::PipeEnd => "pipe end",
            Kind::Socket => "socket",
            Kind::PipeFactory => "pipe factory",
            Kind::SocketFactory => "socket factory",
            Kind::System => "system",
        }
    }

    /// Whether a contract for this kind accepts a capability of the kind `actual`.
    pub fn accepts(self, actual: Kind) -> bool {
        self == actual || (self, actual) == (Kind::File, Kind::PipeEnd)
    }

    pub fn is_factory(self) -> bool {
        matches!(self, Kind::PipeFactory | Kind::SocketFactory)
    }
}

impl Capability {
    /// A capability with every privilege.
    pub fn new(object: Object) -> Capability {
        Capability::limited(object, Rights::all())
    }

    pub fn limited(object: Object, ceiling: Rights) -> Capability {
        Capability(Shared::new(Proxy {
            object: Arc::new(object),
            ceiling,
            layers: Vec::new(),
        }))
    }

    pub fn object(&self) -> &Object {
        &self.0.object
    }

    pub fn kind(&self) -> Kind {
        match self.object() {
            Object::File(_) => Kind::File,
            Object::Directory(_) => Kind::Directory,
            Object::Stream(_) | Object::Pipe(_) => Kind::PipeEnd,
            Object::Socket(..) => Kind::Socket,
            Object::PipeFactory => Kind::PipeFactory,
            Object::SocketFactory => Kind::SocketFactory,
            Object::System => Kind::System,
        }
    }

    pub fn descriptor(&self) -> Result<&Descriptor> {
        match self.object() {
            Object::File(descriptor)
            | Object::Directory(descriptor)
            | Object::Stream(descriptor)
            | Object::Socket(descriptor, _) => Ok(descriptor),
            _ => Err(Errno::BADF.into()),
        }
    }

    /// Whether both come from one opening of an object.
    pub fn is(&self, other: &Capability) -> bool {
        Arc::ptr_eq(&self.0.object, &other.0.object)
    }

    pub fn close(&self) -> Result<()> {
        match self.object() {
            Object::Pipe(end) => end.close(),
            _ => self.descriptor()?.close(),
        }
    }

    fn with_layers(&self, layers: Vec<Layer>) -> Capability {
        Capability(Shared::new(Proxy {
            object: self.0.object.clone(),
            ceiling: self.0.ceiling,
            layers,
        }))
    }

    pub fn restrict(&self, set: &Shared<PrivilegeSet>, holder: Blame) -> Capability {
        // Crossing one contract again and again, as a loop does, must not pile up layers. The
        // first crossing keeps its place, since it shields the object from the predicates of later ones.
        let is_repeat =
            |layer: &Layer| layer.seal.is_none() && layer.set.is(set) && layer.holder.is(&holder);
        let layers = &self.0.layers;
        if layers.last().is_some_and(is_repeat) {
            return self.clone();
        }
        let mut repeats = 0;
        let kept = layers.iter().filter(|layer| {
            repeats += usize::from(is_repeat(layer));
            repeats == 1 || !is_repeat(layer)
        });
        let layer = Layer {
            set: set.clone(),
            holder,
            seal: None,
        };
        self.with_layers(kept.cloned().chain([layer]).collect())
    }

    pub fn seal(&self, seal: u64, bound: &Shared<PrivilegeSet>, holder: Blame) -> Capability {
        let layer = Layer {
            set: bound.clone(),
            holder,
            seal: Some(seal),
        };
        self.with_layers(self.0.layers.iter().cloned().chain([layer]).collect())
    }

    pub fn unseal(&self, seal: u64) -> Option<Capability> {
        let mut layers = self.0.layers.clone();
        layers.remove(layers.iter().rposition(|layer| layer.seal == Some(seal))?);
        Some(self.with_layers(layers))
    }

    /// A capability to `object`, which was reached through this one. Each layer passes on what `pass` says.
    pub fn derive(
        &self,
        object: Object,
        pass: impl Fn(&Shared<PrivilegeSet>) -> Shared<PrivilegeSet>,
    ) -> Capability {
        let layers = self.0.layers.iter().map(|layer| Layer {
            set: pass(&layer.set),
            ..*layer
        });
        Capability(Shared::new(Proxy {
            object: Arc::new(object),
            ceiling: self.0.ceiling,
            layers: layers.collect(),
        }))
    }

    /// Fails unless every layer `allows`, blaming the outermost holder whose layer does not.
    pub fn demand(
        &self,
        allows: impl Fn(&PrivilegeSet) -> bool,
        complaint: impl FnOnce() -> String,
    ) -> Result<()> {
        match self.0.layers.iter().rev().find(|layer| !allows(&layer.set)) {
            Some(layer) => Err(layer.holder.violation(complaint())),
            None => Ok(()),
        }
    }

    pub fn is_unrestricted(&self) -> bool {
        self.0.layers.is_empty()
    }

    /// Whether every layer `allows`.
    pub fn satisfies(&self, allows: impl Fn(&PrivilegeSet) -> bool) -> bool {
        self.0.layers.iter().all(|layer| allows(&layer.set))
    }

    fn lacks(&self, operation: &str, right: Rights) -> String {
        format!(
            "`{operation}` needs {right}, which this {} does not have",
            self.kind().name()
        )
    }

    fn within_ceiling(&self, operation: &str, right: Rights) -> Result<()> {
        if self.0.ceiling.contains(right) {
            Ok(())
        } else {
            Err(Fault::new(self.lacks(operation, right)))
        }
    }

    /// Fails unless `operation` may use `right`.
    pub fn require(&self, operation: &str, right: Rights) -> Result<()> {
        self.demand(
            |set| set.rights.contains(right),
            || self.lacks(operation, right),
        )?;
        self.within_ceiling(operation, right)
    }

    /// Fails unless `right` is held without a refinement, which nothing outside the script could apply.
    pub fn require_plain(&self, operation: &str, right: Rights) -> Result<()> {
        self.require(operation, right)?;
        let complaint = || format!("`{operation}` needs {right} without an `if` or `only`");
        self.demand(|set| set.unrefined().rights().contains(right), complaint)
    }

    /// Runs test number `position` of each refinement of `right` on what the holder offers.
    pub fn test_offer(
        &self,
        interpreter: &mut Interpreter,
        right: Rights,
        position: usize,
        offer: &Value,
    ) -> Result<()> {
        self.0
            .layers
            .iter()
            .rev()
            .try_for_each(|layer| layer.test(interpreter, right, position, offer, layer.holder))
    }

    /// Runs test number `position` of each refinement of `right` on what the object yields.
    pub fn test_result(
        &self,
        interpreter: &mut Interpreter,
        right: Rights,
        position: usize,
        result: &Value,
    ) -> Result<()> {
        self.0.layers.iter().try_for_each(|layer| {
            layer.test(interpreter, right, position, result, layer.holder.swap())
        })
    }

    /// Whether `contents` shows `name`. Inner layers go first, so that no predicate sees a name hidden from it.
    pub fn shows(&self, interpreter: &mut Interpreter, name: &Value) -> Result<bool> {
        for layer in &self.0.layers {
            if let Some(only) = layer
                .set
                .refinement(Rights::CONTENTS)
                .and_then(|refinement| refinement.only.as_ref())
                && !interpreter.fits(only, name, layer.holder)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What a sandbox gets: what every layer allows without a refinement.
    pub fn privileges(&self) -> Privileges {
        let sets = self.0.layers.iter().map(|layer| layer.set.unrefined());
        sets.fold(self.0.ceiling.into(), |both: Privileges, set| {
            both.intersection(set)
        })
    }
}

impl Layer {
    fn test(
        &self,
        interpreter: &mut Interpreter,
        right: Rights,
        position: usize,
        value: &Value,
        guilty: Blame,
    ) -> Result<()> {
        match self
            .set
            .refinement(right)
            .and_then(|refinement| refinement.tests.get(position))
        {
            Some(test) if !interpreter.fits(test, value, guilty)? => {
                Err(guilty.violation(format!("the `if` of {right} rejects {}", value.summary())))
            }
            _ => Ok(()),
        }
    }
}
