//! Capabilities: an open object, and the contracts that it has crossed.

use std::sync::Arc;

use ancho_policy::{Privileges, Rights};

use super::{Blame, PrivilegeSet, Refinement, Shared};
use crate::fault::Result;
use crate::object::{Descriptor, Object};
use crate::syntax::Kind;

#[derive(Clone)]
pub struct Capability(Shared<Proxy>);

struct Proxy {
    object: Arc<Object>,
    /// The rights that it was made with, before any contract.
    ceiling: Rights,
    /// Innermost first. An operation must pass them all.
    layers: Vec<Layer>,
}

/// One contract that a capability has crossed.
#[derive(Clone)]
pub struct Layer {
    pub set: Shared<PrivilegeSet>,
    /// Whoever received the capability through this layer.
    pub holder: Blame,
    seal: Option<u64>,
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
        self.object().kind()
    }

    pub fn descriptor(&self) -> Result<&Descriptor> {
        self.object().descriptor()
    }

    /// Whether both come from one opening of an object.
    pub fn is(&self, other: &Capability) -> bool {
        Arc::ptr_eq(&self.0.object, &other.0.object)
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

    /// A capability to `object`, which using `right` on this directory gave.
    pub fn child(&self, right: Rights, object: Object) -> Capability {
        self.derive(object, |set| set.derive(right).clone())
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

    /// The contracts that it has crossed, innermost first.
    pub fn layers(&self) -> &[Layer] {
        &self.0.layers
    }

    pub fn ceiling(&self) -> Rights {
        self.0.ceiling
    }

    pub fn is_unrestricted(&self) -> bool {
        self.0.layers.is_empty()
    }

    /// Whether every layer `allows`.
    pub fn satisfies(&self, allows: impl Fn(&PrivilegeSet) -> bool) -> bool {
        self.0.layers.iter().all(|layer| allows(&layer.set))
    }

    /// Each layer's refinement of `right`, innermost first, with that layer's holder.
    pub fn refinements(
        &self,
        right: Rights,
    ) -> impl DoubleEndedIterator<Item = (&Refinement, Blame)> {
        let layers = self.0.layers.iter();
        layers.filter_map(move |layer| Some((layer.set.refinement(right)?, layer.holder)))
    }

    /// This capability without the contracts that `--debug` lifts.
    pub fn lifted(&self) -> Capability {
        let kept = self.0.layers.iter().filter(|layer| !layer.can_be_lifted());
        self.with_layers(kept.cloned().collect())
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
    /// Whether the script's author can edit this contract. The standard modules' own are not theirs,
    /// and lifting a native wallet's would hand each program the root directory.
    pub fn can_be_lifted(&self) -> bool {
        !self.holder.is_standard() && !self.set.is_of_native_wallet
    }
}
