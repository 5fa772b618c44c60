//! Numbers as jq reads and writes them.

use std::rc::Rc;

use jaq_json::Num;
use serde::de::IgnoredAny;

/// Writes a number that was computed: with the fewest digits that identify it, and `2` for `2.0`.
pub fn format_float(number: f64) -> String {
    if number.is_nan() {
        return "null".into();
    }
    let number = number.clamp(f64::MIN, f64::MAX);
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("it is written with an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is a number");
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    if (-4..digits + 15).contains(&exponent) {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+03}")
    }
}

/// Writes a decimal as jq writes one that it has only passed on: with all of its digits, so that
/// `1.50` stays and `15e2` becomes `1.5E+3`. Returns `None` if the text is no decimal.
pub fn format_decimal(text: &str) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let zeros = digits.len() - digits.trim_start_matches('0').len();
    let digits = &digits[zeros.min(digits.len() - 1)..];
    // These are the powers of ten of the last and of the first digit.
    let last = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let first = last + digits.len() as i64 - 1;
    Some(if last > 0 || first < -6 {
        let point = if digits.len() > 1 { "." } else { "" };
        format!("{sign}{}{point}{}E{first:+}", &digits[..1], &digits[1..])
    } else if last == 0 {
        format!("{sign}{digits}")
    } else if first >= 0 {
        let (whole, fraction) = digits.split_at(first as usize + 1);
        format!("{sign}{whole}.{fraction}")
    } else {
        format!("{sign}0.{}{digits}", "0".repeat((-first - 1) as usize))
    })
}

/// Reads one number and nothing else. It may be spelt as JSON does not allow, like `+1` or `007`.
pub fn parse(text: &str) -> Option<Num> {
    let Some(decimal) = format_decimal(text) else {
        // This reads `nan` and `infinity`.
        return text.parse().ok().map(Num::Float);
    };
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    let spelling = if is_json { text.to_owned() } else { decimal };
    Num::from_str_radix(&spelling, 10).or_else(|| Some(Num::Dec(Rc::new(spelling))))
}
