//! Splitting URLs, and keeping their passwords out of sight.

use percent_encoding::percent_decode_str;
use secrecy::SecretString;

use crate::{Error, ErrorKind, Result};

/// The longest URL, in bytes.
const LONGEST_URL: usize = 16 * 1024;

/// A URL split as far as all types agree on it.
pub(crate) struct Url<'a> {
    pub(crate) scheme: String,
    /// All that follows the scheme's colon.
    rest: &'a str,
    /// `//` or nothing.
    slashes: &'a str,
    userinfo: &'a str,
    /// The hosts and the path.
    place: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    /// No error quotes the text.
    pub(crate) fn split(text: &'a str) -> Result<Self> {
        let refuse = |message: &str| Err(Error::new(ErrorKind::Settings, message));
        if text.len() > LONGEST_URL {
            return refuse("the URL is longer than 16 KiB");
        }
        let scheme_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"+.-".contains(&byte);
        let Some((scheme, rest)) = (text.trim().split_once(':'))
            .filter(|(scheme, _)| !scheme.is_empty() && scheme.bytes().all(scheme_byte))
        else {
            return refuse("not a URL: one begins with its type, as in `postgres://host/db`");
        };
        let (slashes, body) = rest.split_at(if rest.starts_with("//") { 2 } else { 0 });
        let authority = match slashes {
            "" => "",
            _ => body.split(['/', '?', '#']).next().unwrap_or(""),
        };
        let userinfo = authority.rfind('@').map_or("", |at| &authority[..=at]);
        let after = &body[userinfo.len()..];
        let (place, query) = after.split_once('?').unwrap_or((after, ""));
        let url = Self {
            scheme: scheme.to_ascii_lowercase(),
            rest,
            slashes,
            userinfo: userinfo.strip_suffix('@').unwrap_or(""),
            place,
            query,
        };
        match url.is_ambiguous(authority) {
            true => refuse(
                "the URL is ambiguous, probably because its password holds a raw `@`, `#`, `/` or \
                 `?`; write these as %40, %23, %2F and %3F, or give the password separately",
            ),
            false => Ok(url),
        }
    }

    /// Whether a password could end somewhere else than where a parser would end it.
    fn is_ambiguous(&self, authority: &str) -> bool {
        let in_password = self.userinfo.split_once(':').map_or("", |(_, word)| word);
        let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
        let hosts = authority.rsplit('@').next().unwrap_or("").split(',');
        let ports_are_numbers = hosts
            .filter_map(|host| host.rsplit(']').next()?.split_once(':'))
            .all(|(_, port)| is_port(port));
        // In the query, `@` is at home in a value, as in `?user=me@example.com`.
        let stray_in_query = self.query.split('&').any(|pair| {
            let name = pair.split('=').next().unwrap_or("");
            name.contains('@') || (pair.contains('@') && !ports_are_numbers)
        });
        in_password.contains('@')
            || (authority.contains(':') && (self.place.contains('@') || stray_in_query))
            || self.query_passwords().any(|word| word.contains('#'))
    }

    fn query_passwords(&self) -> impl Iterator<Item = &'a str> {
        let pairs = self
            .query
            .split('&')
            .filter_map(|pair| pair.split_once('='));
        pairs.filter_map(|(name, value)| name.to_lowercase().contains("pass").then_some(value))
    }

    /// The URL as its adapter gets it.
    pub(crate) fn normalized(&self) -> String {
        format!("{}:{}", self.scheme, self.rest)
    }

    /// The URL without credentials or query. Even in one that lacks its slashes, whatever stands
    /// before an `@` may be a password.
    pub(crate) fn display(&self) -> String {
        let place = self.place.split('#').next().unwrap_or("");
        match place.rsplit_once('@') {
            Some((before, after)) if before.contains(':') => format!("{}:***@{after}", self.scheme),
            _ => format!("{}:{}{place}", self.scheme, self.slashes),
        }
    }

    /// The passwords, as written and decoded. One that also stands in the open, as in
    /// `postgres://postgres:postgres@host`, is left out: blanking that word would give it away.
    pub(crate) fn secrets(&self) -> Vec<SecretString> {
        let credentials = match self.userinfo {
            "" => self.place.rsplit_once('@').map_or("", |(before, _)| before),
            userinfo => userinfo,
        };
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let open = format!("{user} {}", self.display());
        (self.query_passwords().chain([password]))
            .flat_map(|word| [word.into(), percent_decode_str(word).decode_utf8_lossy()])
            .filter(|word| !open.contains(&**word))
            .map(|word| word.into_owned().into())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_raw_delimiter_in_the_password_is_refused_without_showing_it() {
        for url in [
            "pg://app:mar@ker@host/db",
            "pg://app:mar#ker@host/db",
            "pg://app:mar/ker@host/db",
            "pg://app:123/marker@host/db",
            "pg://app:mar?ker@host/db",
            "pg://app:mar?k=er@host/db",
            "pg://app:m@r/ker@host/db",
            "pg://:mar/ker@host",
            "pg://host/db?password=mar#ker",
        ] {
            let error = Url::split(url).err().expect(url).to_string();
            assert!(
                error.contains("ambiguous") && !error.contains("ker"),
                "{url}"
            );
        }
    }

    #[test]
    fn a_sound_url_is_shown_without_credentials_or_query() {
        for (url, shown) in [
            ("PG://app:s%40cret@host:5432/db", "pg://host:5432/db"),
            ("pg://me@corp:secret@host/db", "pg://host/db"),
            (
                "pg://h:1,[::1]:2/db?user=a@b&password=x",
                "pg://h:1,[::1]:2/db",
            ),
            ("pg:app:secret@host/db", "pg:***@host/db"),
            (
                "sqlite:///var/me@work/a.db?mode=rwc",
                "sqlite:///var/me@work/a.db",
            ),
            (" sqlite::memory:\n", "sqlite::memory:"),
        ] {
            assert_eq!(Url::split(url).expect(url).display(), shown);
        }
    }
}
