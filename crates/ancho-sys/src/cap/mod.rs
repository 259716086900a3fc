//! What the Capsicum library needs of ptrace.

pub mod tracer;
