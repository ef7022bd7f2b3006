//! A script's variables and their values.

use std::collections::HashMap;
use std::fmt;

use crate::Value;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Variable {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    /// Part of the script, which is written into a statement as it is: from `--define`, or the digits
    /// of a decimal.
    Source(String),
    /// From a server. It never becomes more than one value or name.
    Data(String),
    /// Bytes or a list from a server, which can only be an argument.
    Opaque(Value),
}

impl Variable {
    pub(super) fn defined(text: &str) -> Self {
        match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => Self::Int(number),
            _ => Self::Source(text.to_owned()),
        }
    }

    pub(super) fn captured(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(truth) => Self::Bool(truth),
            Value::Int(number) => Self::Int(number),
            Value::Float(number) => Self::Double(number),
            Value::Decimal(digits) if digits.parse().is_ok_and(f64::is_finite) => {
                Self::Source(digits)
            }
            Value::Decimal(text) | Value::Text(text) | Value::Time(text) => Self::Data(text),
            other => Self::Opaque(other),
        }
    }

    /// What an expression makes of it: text must spell a number, a boolean or null.
    pub(super) fn operand(&self) -> Result<Self, String> {
        let (Self::Source(text) | Self::Data(text)) = self else {
            return Ok(self.clone());
        };
        let text = text.trim().to_ascii_lowercase();
        match text.as_str() {
            "null" => Ok(Self::Null),
            "t" | "true" | "y" | "yes" | "on" => Ok(Self::Bool(true)),
            "f" | "false" | "n" | "no" | "off" => Ok(Self::Bool(false)),
            _ => (text.parse().map(Self::Int))
                .or_else(|_| text.parse().map(Self::Double))
                .map_err(|_| "a variable holds text where a number is needed".into()),
        }
    }

    pub(super) fn is_true(&self) -> bool {
        match *self {
            Self::Bool(truth) => truth,
            Self::Int(number) => number != 0,
            Self::Double(number) => number != 0.0,
            _ => false,
        }
    }

    pub(super) fn int(&self) -> Result<i64, String> {
        match *self {
            Self::Int(number) => Ok(number),
            _ => match self.double()?.round_ties_even() {
                whole if (i64::MIN as f64..i64::MAX as f64).contains(&whole) => Ok(whole as i64),
                _ => Err(format!("{self} is out of an integer's range")),
            },
        }
    }

    pub(super) fn double(&self) -> Result<f64, String> {
        match *self {
            Self::Int(number) => Ok(number as f64),
            Self::Double(number) => Ok(number),
            _ => Err(format!("{self} is not a number")),
        }
    }

    pub(super) fn bool(&self) -> Result<bool, String> {
        match *self {
            Self::Bool(truth) => Ok(truth),
            _ => Err(format!("{self} is not a boolean")),
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(truth) => truth.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Double(number) => number.fmt(f),
            Self::Source(text) | Self::Data(text) => f.write_str(text),
            Self::Opaque(_) => f.write_str("a list or binary data"),
        }
    }
}

/// Gives each name in the scripts its place in a caller's [`Variables`].
#[derive(Default)]
pub(super) struct Names {
    slots: HashMap<String, usize>,
    pub(super) all: Vec<String>,
}

impl Names {
    pub(super) fn slot(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.slots.insert(name.to_owned(), self.all.len());
            self.all.push(name.to_owned());
            self.all.len() - 1
        })
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.slots.get(name).copied()
    }
}

/// By slot, with `None` for one that is not set.
pub(super) type Variables = [Option<Variable>];

pub(super) fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii()
}

/// The name with which `text` begins, which may be empty.
pub(super) fn name_at(text: &str) -> &str {
    match text.starts_with(|c: char| c.is_ascii_digit()) {
        true => "",
        false => &text[..text.find(|c| !is_in_name(c)).unwrap_or(text.len())],
    }
}
