//! URLs of the form `scheme://user:password@host:port/path?options`. No error quotes a part of one,
//! since a stray delimiter can move a piece of the password anywhere.

mod endpoint;
mod login;
mod options;
#[cfg(test)]
mod tests;

pub(crate) use self::endpoint::{CONNECT_TO, Endpoint, HOST, PASSWORD, PORT, USER, canonical_host};
pub(crate) use self::login::Login;
pub(crate) use self::options::{Options, option};
use super::bad_setting;
use crate::Result;
use crate::adapter::Url;

/// A URL, with the options of its query that nothing has used yet.
pub(crate) struct Site<'a> {
    pub(crate) url: &'a Url,
    pub(crate) options: Options<'a>,
}

impl<'a> Site<'a> {
    /// Refuses what a browser would quietly mend. For `advice`, see [`Options::new`].
    pub(crate) fn new(url: &'a Url, advice: &str) -> Result<Self> {
        if !url.has_authority() {
            return Err(no_host(url));
        }
        let parts = [url.user(), url.password(), url.host_list(), url.path()];
        if parts.iter().any(|part| part.as_written().contains('\\'))
            || (url.to_string()).contains(|c: char| c == '#' || c.is_control())
        {
            return Err(bad_setting(
                "the URL holds a raw `#`, `\\` or control character; write it with `%`, as in %23",
            ));
        }
        let options = Options::new(url, &[], advice)?;
        Ok(Self { url, options })
    }

    /// Where the URL leads. `usual_port` is for a URL that gives none.
    pub(crate) fn endpoint(&mut self, usual_port: Option<u16>) -> Result<Endpoint> {
        let (host, port) = only_host(self.url)?;
        if host.is_empty() {
            return Err(no_host(self.url));
        }
        Endpoint::new(&host, port.or(usual_port), &mut self.options)
    }

    pub(crate) fn login(&self) -> Result<Login> {
        let (user, password) = (self.url.user(), self.url.password());
        Ok(Login::new(&user.text()?, &password.text()?))
    }

    /// Percent-encoded throughout, and with `.` and `..` resolved.
    pub(crate) fn encoded_path(&self) -> Result<String> {
        // The `?` keeps a last space from being trimmed.
        let path = url::Url::parse(&format!("x://host{}?", self.url.path().as_written()));
        let path = path.map_err(|error| bad_setting(format!("the URL is malformed: {error}")))?;
        Ok(path.path().to_owned())
    }

    /// Decoded, and without the slash that ends the host.
    pub(crate) fn path(&self) -> Result<String> {
        self.url.path().text()?;
        let path = self.encoded_path()?;
        let path = percent_encoding::percent_decode_str(path.strip_prefix('/').unwrap_or(""));
        Ok(path.decode_utf8_lossy().into_owned())
    }
}

fn no_host(url: &Url) -> crate::Error {
    let scheme = url.scheme();
    bad_setting(format!(
        "the URL is malformed: it names no host, and must begin `{scheme}://` and a host"
    ))
}

/// The host, which may be empty, and the port.
pub(crate) fn only_host(url: &Url) -> Result<(String, Option<u16>)> {
    match url.host_list().as_written().contains([',', ';']) {
        true => Err(bad_setting(
            "a URL names one host; give the others as the resource's `fallbacks`",
        )),
        false => Ok(url.hosts()?.pop().unwrap_or_default()),
    }
}
