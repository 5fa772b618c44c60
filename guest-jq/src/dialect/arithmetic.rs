//! jq's arithmetic operators on a [`Value`].
//!
//! Each operator checks the types of its operands by jq's rules, and mostly leaves the computation
//! to jaq, which keeps integers exact at any size.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_json::{Num, Val};
use jaq_std::ValT as _;

use super::value::{
    Error, Result, Value, describe, from_jaq_result, number_of, text_of, type_of, value_error,
};

impl Add for Value {
    type Output = Result;

    fn add(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Null, _) | (_, Val::Null) => from_jaq_result(self.0 + other.0),
            (left, right) if type_of(left) != type_of(right) || type_of(left) == "boolean" => {
                Err(operand_error(&self, &other, "added"))
            }
            _ => from_jaq_result(self.0 + other.0),
        }
    }
}

impl Sub for Value {
    type Output = Result;

    fn sub(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Num(_), Val::Num(_)) | (Val::Arr(_), Val::Arr(_)) => {
                from_jaq_result(self.0 - other.0)
            }
            _ => Err(operand_error(&self, &other, "subtracted")),
        }
    }
}

impl Mul for Value {
    type Output = Result;

    fn mul(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Num(_), Val::Num(_)) | (Val::Obj(_), Val::Obj(_)) => {
                from_jaq_result(self.0 * other.0)
            }
            (Val::TStr(_), Val::Num(_)) => repeat(&self.0, &other.0),
            (Val::Num(_), Val::TStr(_)) => repeat(&other.0, &self.0),
            _ => Err(operand_error(&self, &other, "multiplied")),
        }
    }
}

impl Div for Value {
    type Output = Result;

    fn div(self, other: Self) -> Result {
        match (&self.0, &other.0) {
            (Val::Num(_), divisor) if divisor.as_f64() == Some(0.0) => Err(operand_error(
                &self,
                &other,
                "divided because the divisor is zero",
            )),
            (Val::Num(_), Val::Num(_)) | (Val::TStr(_), Val::TStr(_)) => {
                from_jaq_result(self.0 / other.0)
            }
            _ => Err(operand_error(&self, &other, "divided")),
        }
    }
}

impl Rem for Value {
    type Output = Result;

    /// Returns the remainder after both operands are truncated to integers, as in jq.
    fn rem(self, other: Self) -> Result {
        let (Some(dividend), Some(divisor)) = (self.as_f64(), other.as_f64()) else {
            return Err(operand_error(&self, &other, "divided (remainder)"));
        };
        if dividend.is_nan() || divisor.is_nan() {
            return Ok(f64::NAN.into());
        }
        if divisor.trunc() == 0.0 {
            return Err(operand_error(
                &self,
                &other,
                "divided (remainder) because the divisor is zero",
            ));
        }
        from_jaq_result(truncate(self.0, dividend) % truncate(other.0, divisor))
    }
}

impl Neg for Value {
    type Output = Result;

    fn neg(self) -> Result {
        match self.0 {
            Val::Num(number) => Ok(Self(Val::Num(-number))),
            other => Err(value_error(&other, "cannot be negated")),
        }
    }
}

/// Returns the error for operands that cannot be combined. The `operation` is a word like "added".
fn operand_error(left: &Value, right: &Value, operation: &str) -> Error {
    Error::str(format!(
        "{} and {} cannot be {operation}",
        describe(&left.0),
        describe(&right.0)
    ))
}

/// Returns a string repeated a number of `times`, or `null` if that number is negative or `nan`.
fn repeat(text: &Val, times: &Val) -> Result {
    let times = number_of(times)?;
    if times >= 0.0 {
        Ok(text_of(text)?.repeat(times as usize).into())
    } else {
        Ok(Value(Val::Null))
    }
}

/// Drops the fraction of a number. An integer stays exact, and does not pass through `as_float`.
fn truncate(number: Val, as_float: f64) -> Val {
    if number.is_int() {
        number
    } else {
        Val::Num(Num::from_integral(as_float as i64))
    }
}
