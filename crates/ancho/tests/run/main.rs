//! `ancho run` as a user sees it: the binary, real programs, and real effects on files.

mod affinity;
mod agent;
mod append;
mod bad_input;
mod defaults;
mod deny;
mod direct;
mod files;
mod hosts;
mod isolation;
mod lean;
mod life;
mod map;
mod needs;
mod nesting;
mod new_file;
mod privileges;
mod programs;
mod property;
mod races;
mod root;
mod shortcuts;
mod side_doors;
mod support;
mod sweep;
mod terminal;
