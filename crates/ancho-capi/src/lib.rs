//! The functions that the headers in `include/` declare.
//!
//! # Safety
//!
//! Every `unsafe` function here has one contract, which is C's: each pointer is what its header and
//! manual page say, and null only where they allow it. The safety comments call that "the contract".

#![allow(unsafe_code)]

mod capsicum;
mod casper;
mod convert;
mod errors;
mod fdlist;
mod host;
mod interpose;
mod messages;
mod procdesc;
mod rights;
mod sandbox;
