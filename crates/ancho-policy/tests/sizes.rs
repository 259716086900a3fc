//! The text of sizes.

use ancho_policy::Size;

#[test]
fn sizes_read_as_people_write_them() {
    for text in ["256M", "256m", "256MB", "256MiB", "256 MB", "0.25G"] {
        assert_eq!(text.parse::<Size>().unwrap(), Size(256 << 20), "{text}");
    }
}

#[test]
fn sizes_are_shown_as_they_are_read() {
    for text in ["0", "1000", "64K", "1536M", "2G"] {
        assert_eq!(text.parse::<Size>().unwrap().to_string(), text);
    }
}

#[test]
fn other_text_is_refused() {
    for text in ["", "M", "-1M", "1,5G", "lots", "99999999999T"] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}
