//! Whether a written number fits one of SQLite's two kinds of number without losing a digit.

/// A finite number in decimal notation, reduced so that equal numbers compare equal.
#[derive(PartialEq)]
pub(super) struct Number {
    negative: bool,
    /// Without leading or trailing zeros, so none for zero.
    digits: String,
    /// The power of ten that `digits` are multiplied by.
    exponent: i64,
}

impl Number {
    /// Takes what SQLite takes for a number: `-12`, `+1.`, `.5`, `1.5E-3`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let (mantissa, exponent) = unsigned(text)
            .split_once(['e', 'E'])
            .unwrap_or((unsigned(text), "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        let parts = [&*all, unsigned(exponent)];
        if !parts.iter().all(|part| !part.is_empty() && is_digits(part)) {
            return None;
        }
        // An exponent too long to read is out of range, whatever its sign.
        let exponent = i64::from(exponent.parse().unwrap_or(i32::MAX));
        let kept = all.trim_end_matches('0');
        let digits = kept.trim_start_matches('0');
        Some(Self {
            negative: text.starts_with('-'),
            exponent: match digits {
                "" => 0,
                _ => exponent + whole.len() as i64 - kept.len() as i64,
            },
            digits: digits.to_owned(),
        })
    }

    pub(super) fn integer(&self) -> Option<i64> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let scale = 10_i128.checked_pow(self.exponent.try_into().ok()?)?;
        let size = self.digits.parse::<i128>().ok()?.checked_mul(scale)?;
        i64::try_from(if self.negative { -size } else { size }).ok()
    }

    /// The float that a get would print as this very number.
    pub(super) fn float(&self) -> Option<f64> {
        let float = self.nearest()?;
        self.is(&format!("{float:e}")).then_some(float)
    }

    /// Also the float of which this is a longer spelling, such as the `0.10000000000000001` that
    /// programs printing 17 digits write for `0.1`.
    pub(super) fn float_at_any_length(&self) -> Option<f64> {
        self.float().or_else(|| {
            let (float, places) = (self.nearest()?, self.digits.len().checked_sub(1)?);
            // No float has more digits than this.
            (places < 767 && self.is(&format!("{float:.places$e}"))).then_some(float)
        })
    }

    fn nearest(&self) -> Option<f64> {
        let sign = if self.negative { "-" } else { "" };
        let text = format!("{sign}0{}e{}", self.digits, self.exponent);
        text.parse().ok()
    }

    fn is(&self, text: &str) -> bool {
        Self::parse(text).as_ref() == Some(self)
    }
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

/// The float that `NaN`, `Infinity` or `-inf` names.
pub(super) fn special(text: &str) -> Option<f64> {
    let is_word = unsigned(text).starts_with(|first: char| first.is_ascii_alphabetic());
    is_word.then(|| text.parse().ok())?
}

/// The shortest text that reads back as this float.
pub(super) fn spell(float: f64) -> String {
    match float {
        f64::INFINITY => "Infinity".to_owned(),
        f64::NEG_INFINITY => "-Infinity".to_owned(),
        _ => format!("{float:?}"),
    }
}
