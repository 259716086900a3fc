//! Tests of an integer argument, such as `arg1 & 0x40 != 0`.

use std::str::FromStr;

/// `argument & mask` is, or is not, `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerTest {
    /// Which argument, from zero.
    pub index: usize,
    /// The bits that count.
    pub mask: u64,
    /// What they are compared with.
    pub value: u64,
    /// Whether they must be the same, or must differ.
    pub equal: bool,
}

impl IntegerTest {
    /// The argument's bits under `mask` are not `value`.
    pub const fn differs(index: usize, mask: u64, value: u64) -> IntegerTest {
        IntegerTest {
            index,
            mask,
            value,
            equal: false,
        }
    }

    /// Whether the test passes.
    pub fn holds_for(&self, argument: u64) -> bool {
        (argument & self.mask == self.value) == self.equal
    }
}

fn number(text: &str) -> Result<i128, String> {
    let text = text.trim();
    let parsed = match text.split_at_checked(2) {
        Some(("0x", digits)) => i128::from_str_radix(digits, 16),
        Some(("0o", digits)) => i128::from_str_radix(digits, 8),
        Some((start, _)) if start.starts_with('0') => {
            return Err(format!(
                "`{text}` could be octal or decimal; write octal as 0o644"
            ));
        }
        _ => text.parse(),
    };
    let fits = |number: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(number);
    let number = parsed.ok().filter(fits);
    number.ok_or_else(|| format!("`{text}` is not a 64-bit number"))
}

impl FromStr for IntegerTest {
    type Err = String;

    fn from_str(text: &str) -> Result<IntegerTest, String> {
        let equal = text.contains("==");
        let sides = text.split_once(if equal { "==" } else { "!=" });
        let (left, right) = sides.ok_or("this test has neither == nor !=")?;
        let (name, mask) = match left.split_once('&') {
            Some((name, mask)) => (name.trim(), Some(number(mask)? as u64)),
            None => (left.trim(), None),
        };
        let index = name
            .strip_prefix("arg")
            .and_then(|digit| digit.parse().ok());
        let index = index.filter(|index| *index < 6);
        let index = index.ok_or_else(|| format!("`{name}` is not one of arg0 to arg5"))?;
        let value = number(right)?;
        // The kernel ignores the upper half of an `int`, so a program could hide behind it.
        let is_int = (i32::MIN.into()..=u32::MAX.into()).contains(&value);
        let mask = mask.unwrap_or(if is_int { u32::MAX.into() } else { u64::MAX });
        if value >= 0 && value as u64 & !mask != 0 {
            return Err(format!("{value:#x} has bits outside the mask {mask:#x}"));
        }
        Ok(IntegerTest {
            index,
            mask,
            value: value as u64 & mask,
            equal,
        })
    }
}
