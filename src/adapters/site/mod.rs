//! URLs of the form `scheme://user:password@host:port/path?options`. No error quotes a part of one,
//! since a stray delimiter can move a piece of the password anywhere.

mod endpoint;
mod login;
mod options;
#[cfg(test)]
mod tests;

use percent_encoding::percent_decode_str;
use url::Url;

pub(crate) use self::endpoint::{CONNECT_TO, Endpoint, HOST};
pub(crate) use self::login::Login;
pub(crate) use self::options::{Options, option};
use super::bad_setting;
use crate::Result;
use crate::adapter::Parameter;

/// A URL, with the options of its query that nothing has used yet.
pub(crate) struct Site {
    pub(crate) url: Url,
    pub(crate) options: Options,
}

impl Site {
    /// Refuses what a browser would quietly mend. For `advice`, see [`Options::new`].
    pub(crate) fn parse(text: &str, parameters: &[Parameter], advice: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
        // The parser would take the path of `http:///a` for its host.
        let is_mended = rest.starts_with("///") && matches!(scheme, "ftp" | "http" | "https");
        if !rest.starts_with("//") || is_mended {
            let message = format!("the URL must begin `{scheme}://` and a host");
            return Err(bad_setting(message));
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        if place.contains('\\') || rest.contains(|c: char| c == '#' || c.is_control()) {
            return Err(bad_setting(
                "the URL holds a raw `#`, `\\` or control character; write it with `%`, as in %23",
            ));
        }
        let malformed = |error| bad_setting(format!("the URL is malformed: {error}"));
        Ok(Self {
            url: Url::parse(text).map_err(malformed)?,
            options: Options::new(query, options::in_query(parameters), advice)?,
        })
    }

    /// Where the URL leads. `usual_port` is for a URL that gives none.
    pub(crate) fn endpoint(&mut self, usual_port: Option<u16>) -> Result<Endpoint> {
        let port = self.url.port_or_known_default().or(usual_port);
        Endpoint::new(self.url.host_str().unwrap_or(""), port, &mut self.options)
    }

    pub(crate) fn login(&self) -> Result<Login> {
        let password = decode(self.url.password().unwrap_or(""))?;
        Ok(Login::new(&decode(self.url.username())?, &password))
    }

    /// Decoded, and without the slash that ends the host.
    pub(crate) fn path(&self) -> Result<String> {
        decode(self.url.path().strip_prefix('/').unwrap_or(""))
    }
}

/// Strict, or passwords that differ only in invalid bytes would be equal.
pub(crate) fn decode(part: &str) -> Result<String> {
    text(percent_decode_str(part).collect())
}

fn text(bytes: Vec<u8>) -> Result<String> {
    let text = String::from_utf8(bytes).ok();
    text.filter(|text| !text.contains('\0')).ok_or_else(|| {
        bad_setting(
            "a `%` in the URL stands for a NUL or for bytes that are not UTF-8; write a percent \
             sign as %25",
        )
    })
}
