//! Safe wrappers of the system calls that ancho needs and `rustix` lacks.

#![allow(unsafe_code)]
