//! Wallets: mutable maps from strings to lists.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{Blame, Shared, Text, Value};

/// Functions from a key to the contract of its values. Without one, the operation is forbidden.
#[derive(Clone)]
pub struct Policies {
    pub put: Option<Value>,
    pub get: Option<Value>,
}

#[derive(Clone)]
pub struct Wallet {
    pub entries: Shared<Mutex<BTreeMap<Text, Vec<Value>>>>,
    /// Each contract crossed, innermost first, with the blame of whoever supplied the wallet.
    pub layers: Shared<Vec<(Policies, Blame)>>,
}

impl Wallet {
    pub fn new() -> Wallet {
        Wallet {
            entries: Shared::new(Mutex::default()),
            layers: Shared::new(Vec::new()),
        }
    }

    pub fn is(&self, other: &Wallet) -> bool {
        self.entries.is(&other.entries)
    }

    pub fn restrict(&self, policies: &Policies, supplier: Blame) -> Wallet {
        let layers = self
            .layers
            .iter()
            .cloned()
            .chain([(policies.clone(), supplier)]);
        Wallet {
            entries: self.entries.clone(),
            layers: Shared::new(layers.collect()),
        }
    }
}
