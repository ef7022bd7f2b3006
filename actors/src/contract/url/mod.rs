//! The one parser of URLs. No error quotes a part of one, since a stray delimiter can move a piece
//! of the password anywhere.

mod keywords;
mod part;
mod syntax;

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;

pub use self::part::{UrlPair, UrlPart};
pub use self::syntax::{UrlForm, UrlSyntax};
use crate::adapter::Role;
use crate::{Error, Result, Settings};

/// The longest URL, in bytes.
const LONGEST_URL: usize = 16 * 1024;

/// Stands for a wait without a limit.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// A resource's URL in its parts: `scheme://user:password@host:port,host:port/path?query#fragment`.
///
/// `Display` writes it out whole, with its secrets; `Debug` leaves them out.
///
/// ```
/// use tollgate_actors::adapter::Url;
///
/// let url = Url::parse("shop://app:s%40cret@one,two:7/orders?mode=fast", &[])?;
/// assert_eq!(url.password().text()?, "s@cret");
/// assert_eq!(url.hosts()?, [("one".into(), None), ("two".into(), Some(7))]);
/// assert!(url.query().any(|pair| pair.is("mode")));
/// # Ok::<(), tollgate_actors::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Url {
    syntax: UrlSyntax,
    /// In lower case, with a `jdbc:` or a `+driver`.
    written_scheme: String,
    scheme: String,
    // The rest are as written.
    user: Option<String>,
    password: Option<String>,
    /// `None` if no `//` follows the scheme.
    hosts: Option<String>,
    path: String,
    query: Option<String>,
    fragment: Option<String>,
}

impl Url {
    /// Reads `text` by the syntax of the last of `types` that takes its scheme.
    ///
    /// # Errors
    ///
    /// [`Settings`](crate::ErrorKind::Settings) if it is no URL, or if its password could end in two places.
    pub fn parse(text: &str, types: &[UrlSyntax]) -> Result<Self> {
        if text.len() > LONGEST_URL {
            return Err(Error::invalid("the URL is longer than 16 KiB"));
        }
        if let Some(syntax) = keywords::taker(text, types) {
            return keywords::parse(text, syntax);
        }
        let Some((mut url, rest)) = syntax::read_scheme(text.trim(), types) else {
            return Err(Error::invalid(
                "not a URL: one begins with its type, as in `postgres://host/db`",
            ));
        };
        let (rest, fragment) = match url.syntax.has(UrlForm::LiteralHash) {
            true => (rest, None),
            false => cut(rest, '#'),
        };
        let (mut path, query) = cut(rest, '?');
        if let Some(rest) = path.strip_prefix("//") {
            let authority;
            (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let (login, hosts) = authority.rsplit_once('@').unzip();
            let (user, password) = login.map(|login| cut(login, ':')).unzip();
            url.set_login(user, password.flatten());
            url.hosts = Some(hosts.unwrap_or(authority).into());
        }
        url.path = path.into();
        (url.query, url.fragment) = (query.map(Into::into), fragment.map(Into::into));
        url.check()?;
        Ok(url)
    }

    /// The [`scheme`](Self::scheme) that `text` would have, whatever is wrong with its rest.
    pub fn scheme_of(text: &str, types: &[UrlSyntax]) -> Option<String> {
        match keywords::taker(text, types) {
            Some(syntax) => syntax.schemes.first().map(|scheme| scheme.to_string()),
            None => syntax::read_scheme(text.trim(), types).map(|(url, _)| url.scheme),
        }
    }

    /// Refuses a password that could end somewhere else than where the parser has ended it.
    fn check(&self) -> Result<()> {
        let (hosts, password) = (self.host_list().written, self.password().written);
        let fragment = self.fragment().unwrap_or("");
        let has_colon = self.password.is_some() || hosts.contains(':');
        // In the query, `@` is at home in a value, as in `?user=me@example.com`.
        let is_stray = |pair: UrlPair<'_>| {
            let (key, value) = cut(pair.as_written(), '=');
            key.contains('@') || (value.unwrap_or("").contains('@') && self.hosts().is_err())
        };
        let goes_on = self.path.contains('@') || fragment.contains('@');
        let ends_in_secret = self.query().last().is_some_and(|pair| pair.is_secret());
        if password.contains(['@', '#'])
            || (has_colon && (goes_on || self.query().any(is_stray)))
            || (self.fragment.is_some() && ends_in_secret)
            || (self.query()).any(|pair| pair.is_secret() && pair.as_written().contains('#'))
        {
            return Err(Error::invalid(
                "the URL is ambiguous, probably because its password holds a raw `@`, `#`, `/` or \
                 `?`; write these as %40, %23, %2F and %3F, or give the password separately",
            ));
        }
        let holds_password = |pair: UrlPair<'_>| {
            let value = pair.value().written.to_ascii_lowercase();
            !pair.is_secret() && (value.contains(";password=") || value.contains("?password="))
        };
        if (self.is_jdbc() && (hosts.contains('=') || self.path.contains('=')))
            || self.query().any(holds_password)
        {
            return Err(Error::invalid(
                "the URL is ambiguous; its options must follow a `?`, with `&` between them",
            ));
        }
        Ok(())
    }

    /// The syntax of its type.
    pub fn syntax(&self) -> UrlSyntax {
        self.syntax
    }

    /// In lower case, and without a [driver](UrlForm::Driver).
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// Whether its scheme is one such as `unix` or `redis+unix`, whose path is a socket.
    pub fn is_unix_socket(&self) -> bool {
        self.scheme.ends_with("unix")
    }

    /// Whether its scheme names a [driver](UrlForm::Driver).
    pub fn has_driver(&self) -> bool {
        self.written_scheme != self.scheme
    }

    /// Whether it begins with `jdbc:`.
    pub fn is_jdbc(&self) -> bool {
        self.written_scheme.starts_with("jdbc:")
    }

    /// Whether `//` follows the scheme. If not, all that stands before the query is the path.
    pub fn has_authority(&self) -> bool {
        self.hosts.is_some()
    }

    /// The user and the password as written: `None` without an `@`, and without a `:` before it.
    pub fn login(&self) -> (Option<&str>, Option<&str>) {
        (self.user.as_deref(), self.password.as_deref())
    }

    /// The user, or a [lone password](UrlForm::LonePassword).
    pub fn user(&self) -> UrlPart<'_> {
        UrlPart::new(self.user.as_deref())
    }

    /// The password before the `@`.
    pub fn password(&self) -> UrlPart<'_> {
        UrlPart::new(self.password.as_deref())
    }

    /// The hosts and their ports in one piece.
    pub fn host_list(&self) -> UrlPart<'_> {
        UrlPart::new(self.hosts.as_deref())
    }

    /// Each host, decoded and without brackets, and its port. A URL that names none has one with
    /// an empty name.
    ///
    /// # Errors
    ///
    /// [`Settings`](crate::ErrorKind::Settings) if a host or a port is malformed.
    pub fn hosts(&self) -> Result<Vec<(String, Option<u16>)>> {
        let hosts = self.host_list().written.split(',');
        hosts.map(host_and_port).collect()
    }

    /// With its leading slash, if it has one.
    pub fn path(&self) -> UrlPart<'_> {
        UrlPart::new(Some(&self.path))
    }

    /// The pairs of the query, in order.
    pub fn query(&self) -> impl Iterator<Item = UrlPair<'_>> {
        let pairs = self.query.as_deref().unwrap_or("").split('&');
        (pairs.filter(|pair| !pair.is_empty())).map(|written| UrlPair { written, url: self })
    }

    /// What follows the `#`, as written.
    pub fn fragment(&self) -> Option<&str> {
        self.fragment.as_deref()
    }

    /// Replaces the [`login`](Self::login) with one that is percent-encoded already.
    pub fn set_login(&mut self, user: Option<&str>, password: Option<&str>) {
        self.user = user.or(password.and(Some(""))).map(Into::into);
        self.password = password.map(Into::into);
    }

    /// This URL with another query, whose pairs are percent-encoded already.
    #[must_use]
    pub fn with_query(&self, pairs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let query = Vec::from_iter(pairs.into_iter().map(Into::into)).join("&");
        Self {
            query: Some(query).filter(|query| !query.is_empty()),
            ..self.clone()
        }
    }

    /// The pool's settings that its query gives, by their [`Role`].
    pub(crate) fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::new();
        for pair in self.query() {
            let Some(parameter) = pair.parameter() else {
                continue;
            };
            let number = || {
                (pair.value().text()?.parse::<u32>()).map_err(|_| {
                    Error::invalid(format!("`{}` must be a whole number", parameter.name))
                })
            };
            settings = match parameter.role {
                Some(Role::Max) => settings.max(number()? as usize),
                Some(Role::WaitSeconds) => settings.wait_timeout(match number()? {
                    0 => LONGEST_WAIT,
                    seconds => Duration::from_secs(seconds.into()),
                }),
                _ => settings,
            };
        }
        Ok(settings)
    }

    /// The URL without credentials or query. Even in one that lacks its slashes, whatever stands
    /// before an `@` may be a password.
    pub(crate) fn display(&self) -> String {
        let (scheme, place) = (
            &self.written_scheme,
            [self.host_list().written, &self.path].concat(),
        );
        match place.rsplit_once('@') {
            Some((before, after)) if before.contains(':') => format!("{scheme}:***@{after}"),
            _ if self.has_authority() => format!("{scheme}://{}", cut(&place, '#').0),
            _ => format!("{scheme}:{}", cut(&place, '#').0),
        }
    }

    /// The passwords, as written and decoded. One that also stands in the open, as in
    /// `postgres://postgres:postgres@host`, is left out: blanking that word would give it away.
    pub(crate) fn secrets(&self) -> Vec<SecretString> {
        let (user, password) = match self.login() {
            (Some(user), password) => (user, password),
            _ => cut(self.path.rsplit_once('@').unwrap_or_default().0, ':'),
        };
        let open = format!("{user} {}", self.display());
        let in_query = self.query().filter(UrlPair::is_secret);
        (in_query.map(|pair| pair.value()))
            .chain([UrlPart::new(password)])
            .flat_map(|part| [part.written.to_owned(), part.lossy()])
            .filter(|word| !open.contains(word))
            .map(Into::into)
            .collect()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.written_scheme)?;
        if let Some(hosts) = &self.hosts {
            match self.login() {
                (Some(user), Some(password)) => write!(f, "//{user}:{password}@{hosts}")?,
                (Some(user), None) => write!(f, "//{user}@{hosts}")?,
                (None, _) => write!(f, "//{hosts}")?,
            }
        }
        f.write_str(&self.path)?;
        (self.query.iter()).try_for_each(|query| write!(f, "?{query}"))?;
        (self.fragment.iter()).try_for_each(|fragment| write!(f, "#{fragment}"))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Url").field(&self.display()).finish()
    }
}

fn host_and_port(text: &str) -> Result<(String, Option<u16>)> {
    let split = match text.strip_prefix('[') {
        Some(rest) => (rest.strip_suffix(']').map(|host| (host, "")))
            .or_else(|| rest.split_once("]:"))
            .filter(|(host, _)| !host.is_empty()),
        None => {
            Some(text.split_once(':').unwrap_or((text, ""))).filter(|(_, port)| !port.contains(':'))
        }
    };
    let (host, port) = split.ok_or_else(|| {
        Error::invalid(
            "the URL has an invalid IPv6 address; write it in brackets, as in `[::1]:80`",
        )
    })?;
    let port = match percent_decode_str(port).decode_utf8_lossy().parse() {
        Ok(port @ 1..) => Some(port),
        _ if port.is_empty() => None,
        _ => {
            return Err(Error::invalid(
                "the URL has an invalid port; a port must be a number from 1 to 65535",
            ));
        }
    };
    Ok((UrlPart::new(Some(host)).text()?, port))
}

fn cut(text: &str, at: char) -> (&str, Option<&str>) {
    (text.split_once(at)).map_or((text, None), |(before, after)| (before, Some(after)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapter::{Parameter, ParameterKind, Place};

    const PG: UrlSyntax = UrlSyntax {
        schemes: &["pg"],
        parameters: &[
            Parameter::new("host", Place::Host, ParameterKind::Text),
            Parameter::new("port", Place::Port, ParameterKind::Integer),
            Parameter::new("wait", Place::Query, ParameterKind::Integer).role(Role::WaitSeconds),
            Parameter::new("db", Place::Path, ParameterKind::Text),
        ],
        forms: &[UrlForm::Driver, UrlForm::Keywords, UrlForm::LiteralHash],
    };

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
            "other://host/db?password=mar#ker",
            "other://app:mar#ker@host/db",
            "jdbc:pg://app:mar/ker@host/db",
            "jdbc:pg://host/db;password=marker",
            "jdbc:pg://(host=a,password=marker)/db",
            "host=a;password=marker",
            "user= password=marker",
            "db=pg://app:marker@host",
            "db='pg://app:marker@host'",
            "db='db=a password=marker'",
            "jdbc:pg://host/db?user=app;password=marker",
            "pg://host/db?user=app?password=marker",
            "password=mar ker",
            "password='marker",
        ] {
            let error = Url::parse(url, &[PG]).expect_err(url).to_string();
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
            ("JDBC:pg://host/db?password=x", "jdbc:pg://host/db"),
            ("pg+driver://app:x@host/db", "pg+driver://host/db"),
            ("password='x y' host = ::1 db=a port=7", "pg://[::1]:7/a"),
        ] {
            assert_eq!(Url::parse(url, &[PG]).expect(url).display(), shown);
        }
    }

    #[test]
    fn an_option_with_a_role_is_a_setting_of_the_pool() {
        let wait = |url| {
            Url::parse(url, &[PG])?
                .settings()
                .map(|all| all.wait_timeout)
        };
        assert_eq!(wait("pg://h?wait=7").unwrap(), Some(Duration::from_secs(7)));
        assert_eq!(wait("pg://h?wait=0").unwrap(), Some(LONGEST_WAIT));
        assert!(wait("pg://h?wait=soon").is_err());
    }

    #[test]
    fn a_url_is_written_out_as_it_was_read() {
        for url in ["x:", "x://@?#", "x://a:@b/?&c&#d#e", "pg://a#b:c@d/e#f?g=#"] {
            assert_eq!(Url::parse(url, &[PG]).expect(url).to_string(), url);
        }
    }
}
