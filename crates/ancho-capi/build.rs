//! Names the shared library as it is installed, and keeps it loaded.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libancho.so.0");
    // The C library keeps pointers to the handlers of `errors.rs`, even after `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
