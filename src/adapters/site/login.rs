//! Credentials that can be part of params.

use std::fmt;
use std::hash::{Hash, Hasher};

use secrecy::{ExposeSecret, SecretString};

/// A user and a password, each empty where the URL has none.
#[derive(Clone)]
pub(crate) struct Login {
    user: String,
    password: SecretString,
}

impl Login {
    pub(crate) fn new(user: &str, password: &str) -> Self {
        Self {
            user: user.to_owned(),
            password: password.into(),
        }
    }

    /// The user and the password, which the resource's `own` outranks.
    pub(crate) fn with<'a>(&'a self, own: Option<&'a str>) -> (&'a str, &'a str) {
        (&self.user, own.unwrap_or(self.password.expose_secret()))
    }
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.with(None) == other.with(None)
    }
}

impl Eq for Login {}

impl Hash for Login {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.with(None).hash(state);
    }
}

/// Shows neither part: some services take a token as the user.
impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
