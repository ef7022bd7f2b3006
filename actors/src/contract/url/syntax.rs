//! How a type's URLs are written, and which type a URL has.

use super::Url;
use crate::Adapter;
use crate::adapter::{Parameter, Place};

/// A way of writing URLs that only some types take. See [`Adapter::URL_FORMS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UrlForm {
    /// The scheme may name a driver, as in JDBC's `jdbc:SCHEME:` and SQLAlchemy's `SCHEME+DRIVER:`.
    /// In the query of such a URL, `+` is a space.
    Driver,
    /// libpq's `host=db dbname='my shop'`, which is read as a URL of the type's first scheme.
    Keywords,
    /// A `#` is an ordinary character, and begins no fragment.
    LiteralHash,
    /// A lone word before the `@` may be a password or a token, so a registry never shows it.
    LonePassword,
}

/// What [`Url::parse`] needs to know of a type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct UrlSyntax {
    /// [`Adapter::SCHEMES`].
    pub schemes: &'static [&'static str],
    /// [`Adapter::PARAMETERS`].
    pub parameters: &'static [Parameter],
    /// [`Adapter::URL_FORMS`].
    pub forms: &'static [UrlForm],
}

impl UrlSyntax {
    /// What this adapter states.
    pub const fn of<A: Adapter>() -> Self {
        Self {
            schemes: A::SCHEMES,
            parameters: A::PARAMETERS,
            forms: A::URL_FORMS,
        }
    }

    /// The names of the type's own settings.
    pub fn options(&self) -> Vec<&'static str> {
        let settings = (self.parameters.iter()).filter(|one| one.place == Place::Setting);
        settings.map(|one| one.name).collect()
    }

    /// Whether it takes this form.
    pub fn has(&self, form: UrlForm) -> bool {
        self.forms.contains(&form)
    }
}

/// That of an unknown type, by which as much as possible counts as a secret.
impl Default for UrlSyntax {
    fn default() -> Self {
        Self {
            schemes: &[],
            parameters: &[],
            forms: &[UrlForm::LiteralHash, UrlForm::LonePassword],
        }
    }
}

/// A URL that has only the scheme of `text`, and what follows that. A type's own scheme, such as
/// `redis+unix`, is never taken for one with a driver.
pub(super) fn read_scheme<'a>(text: &'a str, types: &[UrlSyntax]) -> Option<(Url, &'a str)> {
    let taker = |scheme: &str| types.iter().rfind(|one| one.schemes.contains(&scheme));
    let (mut written, mut rest) = first_word(text)?;
    let mut scheme = written.clone();
    if taker(&written).is_none() {
        match first_word(rest).filter(|_| written == "jdbc") {
            Some((second, after)) => {
                (written, rest) = (format!("jdbc:{second}"), after);
                scheme = second;
            }
            None => scheme.truncate(scheme.find('+').unwrap_or(scheme.len())),
        }
    }
    let syntax = taker(&scheme).filter(|one| scheme == written || one.has(UrlForm::Driver));
    let url = Url {
        scheme: syntax.map_or(written.clone(), |_| scheme),
        written_scheme: written,
        syntax: syntax.copied().unwrap_or_default(),
        ..Url::default()
    };
    Some((url, rest))
}

fn first_word(text: &str) -> Option<(String, &str)> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"+.-".contains(&byte);
    let (word, rest) = text.split_once(':')?;
    (!word.is_empty() && word.bytes().all(is_allowed)).then(|| (word.to_ascii_lowercase(), rest))
}
