//! Written numbers, and whether a type holds one without losing a digit.

use std::fmt::{LowerExp, Write};
use std::iter;

use super::Short;

/// A finite number in decimal notation.
#[derive(Clone, Copy)]
pub(crate) struct Number<'a> {
    text: &'a str,
    /// The digits before and after the point. Together they neither begin nor end with a zero, so
    /// zero has none.
    digits: [&'a str; 2],
    /// The power of ten that the digits are multiplied by.
    exponent: i64,
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

/// The digits that `text` begins with, and the rest.
pub(super) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The float that `NaN`, `Infinity` or `-inf` names.
pub(crate) fn special(text: &str) -> Option<f64> {
    let is_word = unsigned(text).starts_with(|first: char| first.is_ascii_alphabetic());
    is_word.then(|| text.parse().ok())?
}

impl<'a> Number<'a> {
    /// Takes `-12`, `+1.`, `.5` and `1.5E-3`.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (whole, rest) = split_digits(unsigned(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let power = match rest {
            "" => 0,
            _ => {
                let power = rest.strip_prefix(['e', 'E'])?;
                let (digits, after) = split_digits(unsigned(power));
                (!digits.is_empty() && after.is_empty()).then_some(())?;
                // One too long to read is out of range, whatever its sign.
                i64::from(power.parse().unwrap_or(i32::MAX))
            }
        };
        let (whole, fraction) = (
            whole.trim_start_matches('0'),
            fraction.trim_end_matches('0'),
        );
        let (digits, shift) = match (whole, fraction) {
            ("", "") => (["", ""], -power),
            ("", _) => (
                ["", fraction.trim_start_matches('0')],
                -(fraction.len() as i64),
            ),
            (_, "") => {
                let kept = whole.trim_end_matches('0');
                ([kept, ""], (whole.len() - kept.len()) as i64)
            }
            _ => ([whole, fraction], -(fraction.len() as i64)),
        };
        Some(Self {
            text,
            digits,
            exponent: power + shift,
        })
    }

    fn count(&self) -> usize {
        self.digits[0].len() + self.digits[1].len()
    }

    fn each_digit(&self) -> impl Iterator<Item = u8> {
        self.digits[0].bytes().chain(self.digits[1].bytes())
    }

    fn is_negative(&self) -> bool {
        self.text.starts_with('-')
    }

    /// Whether it is less than ten to the power of `power`, apart from its sign.
    pub(super) fn is_below(&self, power: i64) -> bool {
        self.count() == 0 || self.count() as i64 + self.exponent <= power
    }

    /// Whether it has no digit beyond that many places after the point.
    pub(super) fn fits_scale(&self, scale: i32) -> bool {
        self.count() == 0 || -self.exponent <= i64::from(scale)
    }

    /// Whether it is short and has no exponent, so that every server reads it as it is.
    pub(super) fn is_plain(&self) -> bool {
        self.text.len() <= 40 && !self.text.bytes().any(|byte| matches!(byte, b'e' | b'E'))
    }

    pub(crate) fn integer(&self) -> Option<i128> {
        let scale = 10_i128.checked_pow(self.exponent.try_into().ok()?)?;
        let push = |size: i128, digit: u8| size.checked_mul(10)?.checked_add((digit - b'0').into());
        let size = self.each_digit().try_fold(0, push)?.checked_mul(scale)?;
        Some(if self.is_negative() { -size } else { size })
    }

    /// Its digits to `scale` places, with a half rounded away from zero. The caller has checked
    /// that it is below some small power of ten.
    pub(super) fn to_scale(self, scale: i32) -> String {
        let kept = usize::try_from(self.count() as i64 + self.exponent + i64::from(scale)).ok();
        let places = usize::try_from(scale).unwrap_or(0);
        let mut digits = vec![b'0'; places + 1];
        digits.extend((self.each_digit().chain(iter::repeat(b'0'))).take(kept.unwrap_or(0)));
        if kept.and_then(|kept| self.each_digit().nth(kept)) >= Some(b'5') {
            for digit in digits.iter_mut().rev() {
                *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
                if *digit != b'0' {
                    break;
                }
            }
        }
        digits.extend(iter::repeat_n(b'0', usize::try_from(-scale).unwrap_or(0)));
        let digits = String::from_iter(digits.into_iter().map(char::from));
        let (whole, fraction) = digits.split_at(digits.len() - places);
        let whole = &whole[whole.find(|c| c != '0').unwrap_or(whole.len() - 1)..];
        let is_negative = self.is_negative() && digits.contains(|c| c != '0');
        let sign = if is_negative { "-" } else { "" };
        let point = if places > 0 { "." } else { "" };
        [sign, whole, point, fraction].concat()
    }

    /// The float that a get would print as this very number.
    pub(crate) fn float(&self) -> Option<f64> {
        let float: f64 = self.text.parse().ok()?;
        self.is_shortest_of(float).then_some(float)
    }

    /// Whether a float of 32 or else 64 bits is this number, at this number's length. That includes
    /// the `0.10000000000000001` that programs printing 17 digits write for `0.1`.
    pub(super) fn fits_float(&self, is_single: bool) -> bool {
        let (safe_digits, safe_power) = if is_single { (6, 30) } else { (15, 290) };
        if self.count() <= safe_digits && self.exponent.abs() <= safe_power {
            return true;
        }
        match is_single {
            true => (self.text.parse::<f32>()).is_ok_and(|float| self.spells(float)),
            false => (self.text.parse::<f64>()).is_ok_and(|float| self.spells(float)),
        }
    }

    fn spells(&self, float: impl LowerExp + Copy) -> bool {
        let places = self.count().saturating_sub(1);
        // No float has more digits than this.
        self.is_shortest_of(float) || (places < 767 && self.is(&format!("{float:.places$e}")))
    }

    fn is_shortest_of(&self, float: impl LowerExp) -> bool {
        let mut short = Short::EMPTY;
        write!(short, "{float:e}").is_ok() && self.is(short.as_str())
    }

    /// Apart from the sign.
    fn is(&self, text: &str) -> bool {
        Number::parse(text).is_some_and(|other| {
            other.exponent == self.exponent && other.each_digit().eq(self.each_digit())
        })
    }
}
