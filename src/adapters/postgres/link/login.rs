//! Which ways of logging in a server may ask for. The driver would answer any.

use std::io;

use crate::adapters::bad_setting;
use crate::{Error, ErrorKind, Result};

/// libpq's names, with the codes of the requests.
const METHODS: &[(&str, u32)] = &[
    ("none", 0),
    ("password", CLEAR_TEXT),
    ("md5", 5),
    ("gss", 7),
    ("sspi", 9),
    ("scram-sha-256", 10),
];
const CLEAR_TEXT: u32 = 3;

/// The `require_auth`. The default rules nothing out.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Methods {
    codes: Vec<u32>,
    /// `codes` are the only ones allowed, and not the ones ruled out.
    are_wanted: bool,
}

impl Methods {
    pub(crate) fn parse(list: &str) -> Result<Self> {
        let are_wanted = !list.is_empty() && !list.starts_with('!');
        let code = |word: &str| {
            let name = word.strip_prefix(if are_wanted { "" } else { "!" })?;
            Some(METHODS.iter().find(|(known, _)| *known == name)?.1)
        };
        let codes = list.split(',').filter(|_| !list.is_empty()).map(code);
        let codes = codes.collect::<Option<_>>().ok_or_else(|| {
            let names = Vec::from_iter(METHODS.iter().map(|(name, _)| *name)).join(", ");
            bad_setting(format!(
                "`require_auth` must list some of {names}, either all with a `!` or all without"
            ))
        })?;
        Ok(Self { codes, are_wanted })
    }
}

/// The terms of one login.
pub(crate) struct Login {
    pub(crate) methods: Methods,
    /// The server is on this machine, or its certificate is verified.
    pub(crate) is_trusted: bool,
    /// Why there is no password, if there is none.
    pub(crate) no_password: Option<String>,
    /// What has come of the server's first message.
    pub(crate) head: Vec<u8>,
}

impl Login {
    /// The refusal that the wire has passed through the driver, if that is what `error` is.
    pub(crate) fn refusal(error: &Error) -> Option<Error> {
        let first: &dyn std::error::Error = error;
        std::iter::successors(Some(first), |cause| cause.source())
            .find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
            .cloned()
    }

    fn check(&self, code: u32) -> Result<()> {
        let name = METHODS.iter().find(|(_, known)| *known == code);
        let name = name.map_or("unknown", |(name, _)| name);
        let Methods { codes, are_wanted } = &self.methods;
        let message = match &self.no_password {
            _ if codes.contains(&code) != *are_wanted => {
                format!("the server's way to log in is `{name}`, which `require_auth` rules out")
            }
            Some(cause) if matches!(name, "password" | "md5" | "scram-sha-256") => {
                format!("password missing: the server asks for one, and {cause}")
            }
            _ if code == CLEAR_TEXT && !self.is_trusted && !are_wanted => {
                "the server asks for the password in clear text, and nothing has proven who it \
                 is; verify it with `sslmode=verify-full`, or send the password anyway with \
                 `require_auth=password`"
                    .to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Authentication, message))
    }

    /// Takes what the server has sent, and says whether its first message has passed.
    pub(super) fn admits(&mut self, bytes: &[u8]) -> Result<bool> {
        self.head.extend(bytes);
        match *self.head {
            [b'R', _, _, _, _, a, b, c, d, ..] => {
                self.check(u32::from_be_bytes([a, b, c, d])).map(|()| true)
            }
            [] | [b'R', ..] => Ok(false),
            [b'E', ..] => Ok(true),
            _ => Err(Error::new(
                ErrorKind::Connection,
                "what answers there is not PostgreSQL",
            )),
        }
    }
}
