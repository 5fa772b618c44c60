//! Parses and formats numbers as jq does.
//!
//! jq keeps the digits of a number that it only passes on, and formats a computed one as a float.

use std::rc::Rc;

use jaq_json::Num;
use serde::de::IgnoredAny;

/// A float with a lower power of ten is written with an exponent.
const MIN_FLOAT_EXPONENT: i32 = -4;
/// A float that would need more zeros after its digits is written with an exponent.
const MAX_TRAILING_ZEROS: i32 = 15;
/// A decimal whose first digit has a lower power of ten is written with an exponent.
const MIN_DECIMAL_EXPONENT: i64 = -6;

/// Formats a number that was computed: with the fewest digits that identify it, and `2` for `2.0`.
pub fn format_float(number: f64) -> String {
    if number.is_nan() {
        return "null".into();
    }
    let number = number.clamp(f64::MIN, f64::MAX);
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific
        .split_once('e')
        .expect("it is written with an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is a number");
    let digit_count = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let trailing_zeros = exponent + 1 - digit_count;
    if exponent >= MIN_FLOAT_EXPONENT && trailing_zeros <= MAX_TRAILING_ZEROS {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+03}")
    }
}

/// Formats a decimal that was only passed on: with all of its digits, so that `1.50` stays and
/// `15e2` becomes `1.5E+3`. Returns `None` if the text is not a decimal.
pub fn format_decimal(text: &str) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = match digits.trim_start_matches('0') {
        "" => "0",
        significant => significant,
    };
    let last_power = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    Some(format_digits(sign, significant, last_power))
}

/// Formats a decimal from its significant `digits` and the power of ten of the last one.
fn format_digits(sign: &str, digits: &str, last_power: i64) -> String {
    let first_power = last_power + digits.len() as i64 - 1;
    if last_power > 0 || first_power < MIN_DECIMAL_EXPONENT {
        let (first, rest) = digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        format!("{sign}{first}{point}{rest}E{first_power:+}")
    } else if last_power == 0 {
        format!("{sign}{digits}")
    } else if first_power >= 0 {
        let (whole, fraction) = digits.split_at(first_power as usize + 1);
        format!("{sign}{whole}.{fraction}")
    } else {
        let zeros = "0".repeat((-first_power - 1) as usize);
        format!("{sign}0.{zeros}{digits}")
    }
}

/// Parses one number and nothing else. It accepts forms that JSON does not, like `+1` or `007`.
pub fn parse(text: &str) -> Option<Num> {
    let Some(normalized) = format_decimal(text) else {
        // This reads `nan` and `infinity`.
        return text.parse().ok().map(Num::Float);
    };
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    let literal = if is_json { text.to_owned() } else { normalized };
    let integer = Num::from_str_radix(&literal, 10);
    Some(integer.unwrap_or_else(|| Num::Dec(Rc::new(literal))))
}
