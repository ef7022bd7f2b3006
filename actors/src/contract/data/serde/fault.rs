//! A failed conversion, and the path to where it failed.

use std::fmt::{self, Display};

use serde::de::{Expected, Unexpected};

use crate::{Error, ErrorKind};

#[derive(Debug)]
pub(super) struct Fault {
    /// Such as `.lines[2].price`. It grows at the front as the error travels outwards.
    path: String,
    message: String,
}

impl Fault {
    pub(super) fn new(message: impl Display) -> Self {
        Self {
            path: String::new(),
            message: message.to_string(),
        }
    }

    pub(super) fn in_field(mut self, name: &str) -> Self {
        self.path = format!(".{}{}", name.escape_debug(), self.path);
        self
    }

    pub(super) fn at_index(mut self, index: usize) -> Self {
        self.path = format!("[{index}]{}", self.path);
        self
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.strip_prefix('.').unwrap_or(&self.path) {
            "" => f.write_str(&self.message),
            path => write!(f, "field `{path}`: {}", self.message),
        }
    }
}

impl std::error::Error for Fault {}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(ErrorKind::Request, fault.to_string())
    }
}

impl serde::ser::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            // Text may be a secret, and of any length.
            Unexpected::Str(_) => Unexpected::Other("text"),
            Unexpected::Unit => Unexpected::Other("null"),
            other => other,
        };
        Self::new(format_args!("expected {expected}, found {found}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        let names = expected.join("`, `");
        Self::new(format_args!(
            "expected one of `{names}`, found another name"
        ))
    }
}
