//! Limits, `--report`, `ancho inspect` and `ancho doctor`.

mod cgroup;
mod cpu;
mod doctor;
mod file_size;
mod inspect;
mod library;
mod memory;
mod nested;
mod processes;
mod report;
mod runtimes;
mod support;
