//! The page's tables, one to a file.
//!
//! The seconds given to their jobs add up to five minutes, and a whole run takes about eight.

mod build;
mod container;
mod library;
mod network;
mod python;
mod script;
mod start;
mod streams;
mod tools;

use crate::table::Question;

pub const ALL: [Question; 8] = [
    start::QUESTION,
    build::QUESTION,
    tools::QUESTION,
    container::QUESTION,
    streams::QUESTION,
    python::QUESTION,
    network::QUESTION,
    library::QUESTION,
];
