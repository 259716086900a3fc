//! Everything that can be limited on one descriptor.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ENOTCAPABLE, Errno, Fcntls, Rights};

/// The longest list of ioctls.
pub(crate) const MOST_IOCTLS: usize = 256;

/// A descriptor's rights, with its `fcntl` and `ioctl` commands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    rights: Rights,
    fcntls: u32,
    ioctls: Option<Vec<u32>>,
}

impl Limit {
    /// No limit.
    pub const NONE: Limit = Limit {
        rights: Rights::all(),
        fcntls: Fcntls::all().bits(),
        ioctls: None,
    };

    /// The rights.
    pub fn rights(&self) -> Rights {
        self.rights
    }

    /// The `fcntl` commands.
    pub fn fcntls(&self) -> Fcntls {
        Fcntls::from_bits_truncate(self.fcntls)
    }

    /// The `ioctl` commands, or `None` for all.
    pub fn ioctls(&self) -> Option<&[u32]> {
        self.ioctls.as_deref()
    }

    pub(crate) fn new(rights: Rights, mut fcntls: Fcntls, mut ioctls: Option<Vec<u32>>) -> Limit {
        if !rights.contains(Rights::FCNTL) {
            fcntls = Fcntls::empty();
        }
        if !rights.contains(Rights::IOCTL) {
            ioctls = Some(Vec::new());
        }
        Limit {
            rights,
            fcntls: fcntls.bits(),
            ioctls,
        }
    }

    /// What both limits allow.
    pub(crate) fn intersection(&self, other: &Limit) -> Limit {
        let mut ioctls = self.ioctls.clone().or_else(|| other.ioctls.clone());
        if let Some(list) = &mut ioctls {
            list.retain(|command| other.allows_ioctl(*command));
        }
        let fcntls = self.fcntls() & other.fcntls();
        Limit::new(self.rights & other.rights, fcntls, ioctls)
    }

    /// Fails with `ENOTCAPABLE` unless it allows `rights`.
    pub(crate) fn require(&self, rights: Rights) -> Result<(), Errno> {
        if !self.rights.contains(rights) {
            return Err(ENOTCAPABLE);
        }
        Ok(())
    }

    pub(crate) fn allows_ioctl(&self, command: u32) -> bool {
        self.ioctls().is_none_or(|list| list.contains(&command))
    }

    /// The limit after `narrowing`, which may not add anything.
    pub(crate) fn narrowed(&self, narrowing: Narrowing) -> Result<Limit, Errno> {
        let (rights, fcntls, ioctls) = (self.rights, self.fcntls(), self.ioctls.clone());
        match narrowing {
            Narrowing::Rights(fewer) if rights.contains(fewer) => {
                Ok(Limit::new(fewer, fcntls, ioctls))
            }
            Narrowing::Fcntls(fewer) if fcntls.contains(fewer) => {
                Ok(Limit::new(rights, fewer, ioctls))
            }
            Narrowing::Ioctls(fewer) if fewer.iter().all(|command| self.allows_ioctl(*command)) => {
                Ok(Limit::new(rights, fcntls, Some(fewer)))
            }
            _ => Err(ENOTCAPABLE),
        }
    }
}

impl From<Rights> for Limit {
    fn from(rights: Rights) -> Limit {
        Limit::new(rights, Fcntls::all(), None)
    }
}

/// Prints as `read,fcntl fcntls=getfl`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |items: Vec<String>| match items[..] {
            [] => "none".to_owned(),
            _ => items.join(",").to_ascii_lowercase(),
        };
        write!(f, "{}", self.rights)?;
        if self.rights.contains(Rights::FCNTL) && !self.fcntls().is_all() {
            let names = self.fcntls().iter_names().map(|(name, _)| name.to_owned());
            write!(f, " fcntls={}", list(names.collect()))?;
        }
        if let (true, Some(ioctls)) = (self.rights.contains(Rights::IOCTL), self.ioctls()) {
            let numbers = ioctls.iter().map(|command| format!("{command:#x}"));
            write!(f, " ioctls={}", list(numbers.collect()))?;
        }
        Ok(())
    }
}

/// A request to shrink one part of a limit.
pub(crate) enum Narrowing {
    Rights(Rights),
    Fcntls(Fcntls),
    Ioctls(Vec<u32>),
}
