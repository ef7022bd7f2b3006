//! The percent-encoded pieces of a URL.

use percent_encoding::percent_decode_str;

use super::{Url, cut};
use crate::adapter::Parameter;
use crate::names::bare;
use crate::{Error, Result};

/// A percent-encoded piece of a [`Url`]; empty where the URL has none.
#[derive(Clone, Copy)]
pub struct UrlPart<'a> {
    pub(super) written: &'a str,
    plus_is_space: bool,
}

impl<'a> UrlPart<'a> {
    pub(super) fn new(written: Option<&'a str>) -> Self {
        Self {
            written: written.unwrap_or(""),
            plus_is_space: false,
        }
    }

    /// Whether it has no characters.
    pub fn is_empty(self) -> bool {
        self.written.is_empty()
    }

    /// Not decoded.
    pub fn as_written(self) -> &'a str {
        self.written
    }

    /// Without the slash that it begins with, if any.
    #[must_use]
    pub fn without_slash(self) -> Self {
        let written = self.written.strip_prefix('/').unwrap_or(self.written);
        Self { written, ..self }
    }

    /// Decoded.
    pub fn bytes(self) -> Vec<u8> {
        let plus = if self.plus_is_space { " " } else { "+" };
        percent_decode_str(&self.written.replace('+', plus)).collect()
    }

    /// Decoded strictly, or passwords that differ only in invalid bytes would be equal.
    ///
    /// # Errors
    ///
    /// [`Settings`](crate::ErrorKind::Settings) if it is not UTF-8, or holds a NUL.
    pub fn text(self) -> Result<String> {
        let text = String::from_utf8(self.bytes()).ok();
        text.filter(|text| !text.contains('\0')).ok_or_else(|| {
            Error::invalid(
                "a part of the URL is not UTF-8 without NUL (a zero byte) once it is decoded; write \
                 a percent sign as %25",
            )
        })
    }

    pub(super) fn lossy(self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }
}

/// One `key=value` of a [`Url`]'s query.
#[derive(Clone, Copy)]
pub struct UrlPair<'a> {
    pub(super) written: &'a str,
    pub(super) url: &'a Url,
}

impl<'a> UrlPair<'a> {
    /// The key and the value, not decoded.
    pub fn as_written(&self) -> &'a str {
        self.written
    }

    /// Decoded.
    pub fn key(&self) -> String {
        UrlPart::new(Some(cut(self.written, '=').0)).lossy()
    }

    /// Whether its key is `name`, which tools write as `ssl-mode`, `ssl_mode` or `sslMode`.
    pub fn is(&self, name: &str) -> bool {
        bare(&self.key()) == bare(name)
    }

    /// Whether it has an `=`.
    pub fn has_value(&self) -> bool {
        self.written.contains('=')
    }

    /// In it, `+` is a plus, unless the URL names a [driver](super::UrlForm::Driver).
    pub fn value(&self) -> UrlPart<'a> {
        UrlPart {
            plus_is_space: self.url.has_driver(),
            ..UrlPart::new(cut(self.written, '=').1)
        }
    }

    /// The parameter of the URL's type whose name it [is](Self::is).
    pub fn parameter(&self) -> Option<&'static Parameter> {
        (self.url.syntax.parameters.iter()).find(|one| self.is(one.name))
    }

    /// Whether its parameter is secret, or its key looks like that of a password.
    pub fn is_secret(&self) -> bool {
        let is_password = bare(&self.key()).contains("pass") && !self.is("passfile");
        is_password || self.parameter().is_some_and(|one| one.secret)
    }
}
