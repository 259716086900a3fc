//! `--explain`, `--log`, `--ask` and `ancho learn`, from outside.

mod ask;
mod causes;
mod explain;
mod learn;
mod log;
mod network;
mod unchanged;
