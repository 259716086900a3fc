//! `cap_rights_t`, in FreeBSD's layout: two words, each with a bit that says which it is.

use ancho_cap::{Errno, Rights};

const TAGS: [u64; 2] = [1 << 57, 1 << 58];

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RightSet([u64; 2]);

impl From<Rights> for RightSet {
    fn from(rights: Rights) -> RightSet {
        let [low, high] = rights.words();
        RightSet([low | TAGS[0], high | TAGS[1]])
    }
}

impl RightSet {
    pub fn get(&self) -> Result<Rights, Errno> {
        Rights::from_words([self.0[0] ^ TAGS[0], self.0[1] ^ TAGS[1]]).ok_or(Errno::INVAL)
    }

    /// FreeBSD aborts on a set or a right that is not valid, too.
    fn rights(&self) -> Rights {
        self.get()
            .expect("the cap_rights_t is not valid: start it with cap_rights_init")
    }
}

/// The rights in one `CAP_` constant, or in several of one word joined with `|`.
pub fn from_mask(mask: u64) -> Result<Rights, Errno> {
    if mask == 0 {
        return Ok(Rights::empty());
    }
    let words = [[mask ^ TAGS[0], 0], [0, mask ^ TAGS[1]]];
    let rights = words.into_iter().find_map(Rights::from_words);
    rights.ok_or(Errno::INVAL)
}

fn one(mask: u64) -> Rights {
    from_mask(mask).expect("not a right: separate rights with commas, not with |")
}

#[unsafe(no_mangle)]
extern "C" fn ancho_rights_set(set: &mut RightSet, right: u64) {
    *set = (set.rights() | one(right)).into();
}

#[unsafe(no_mangle)]
extern "C" fn ancho_rights_clear(set: &mut RightSet, right: u64) {
    *set = (set.rights() - one(right)).into();
}

#[unsafe(no_mangle)]
extern "C" fn ancho_rights_has(set: &RightSet, right: u64) -> bool {
    set.rights().contains(one(right))
}

#[unsafe(no_mangle)]
extern "C" fn cap_rights_is_valid(set: &RightSet) -> bool {
    set.get().is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn cap_rights_is_empty(set: &RightSet) -> bool {
    set.rights().is_empty()
}

#[unsafe(no_mangle)]
extern "C" fn cap_rights_contains(big: &RightSet, little: &RightSet) -> bool {
    big.rights().contains(little.rights())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_rights_merge(
    target: *mut RightSet,
    source: *const RightSet,
) -> *mut RightSet {
    // SAFETY: by the contract both are sets, which may be the same one.
    unsafe { *target = ((*target).rights() | (*source).rights()).into() };
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_rights_remove(
    target: *mut RightSet,
    source: *const RightSet,
) -> *mut RightSet {
    // SAFETY: by the contract both are sets, which may be the same one.
    unsafe { *target = ((*target).rights() - (*source).rights()).into() };
    target
}
