//! A [`Decimal`] compares numbers exactly, however many digits they have. Watermarks are often ids
//! that a float would round.

use std::cmp::Ordering;

/// A number of any length: `sign` × 0.`digits` × 10^`exponent`.
pub(super) struct Decimal {
    /// How the number compares with zero.
    sign: Ordering,
    exponent: i64,
    /// The significant digits, without zeros at either end.
    digits: String,
}

impl Decimal {
    const ZERO: Self = Self {
        sign: Ordering::Equal,
        exponent: 0,
        digits: String::new(),
    };

    /// Reads a number like `-12.5e3`, or returns `None` if `text` is no number.
    pub fn parse(text: &str) -> Option<Self> {
        let (sign, unsigned) = match text.strip_prefix('-') {
            Some(rest) => (Ordering::Less, rest),
            None => (Ordering::Greater, text),
        };
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        if whole.is_empty() || !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let all_digits = [whole, fraction].concat();
        let significant = all_digits.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self::ZERO);
        }
        let written_exponent: i64 = exponent.parse().ok()?;
        let point_shift = significant.len() as i64 - fraction.len() as i64;
        Some(Self {
            sign,
            exponent: written_exponent.checked_add(point_shift)?,
            digits: significant.trim_end_matches('0').into(),
        })
    }

    /// Compares the two numbers by value.
    pub fn compare(&self, other: &Self) -> Ordering {
        let by_exponent = self.exponent.cmp(&other.exponent);
        let by_magnitude = by_exponent.then_with(|| self.digits.cmp(&other.digits));
        let within_sign = if self.sign.is_lt() {
            by_magnitude.reverse()
        } else {
            by_magnitude
        };
        self.sign.cmp(&other.sign).then(within_sign)
    }
}
