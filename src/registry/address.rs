//! A URL in its parts, as far as it takes to tell its secrets from the rest.

use std::fmt;

use percent_encoding::percent_decode_str;

/// The options that decide where a connect goes, without their `-` and `_`.
const WAYS: &[&str] = &["host", "hostaddr", "port", "socket", "connectto"];

/// Where a lone word before the `@` is often a password or a token.
const LONE_SECRETS: &[&str] = &["redis", "valkey", "unix", "http"];

#[derive(Clone)]
pub(crate) struct Address<'a> {
    pub(crate) scheme: &'a str,
    /// Whether `//` follows the scheme.
    pub(crate) has_authority: bool,
    pub(crate) user: Option<&'a str>,
    password: Option<&'a str>,
    /// With their ports.
    pub(crate) hosts: &'a str,
    pub(crate) path: &'a str,
    /// Each `key=value`, as written.
    pub(crate) query: Vec<&'a str>,
    /// With its `#`.
    fragment: &'a str,
}

fn takes_lone_secret(scheme: &str) -> bool {
    let lower = scheme.to_ascii_lowercase();
    LONE_SECRETS.iter().any(|one| lower.starts_with(one))
}

fn key_of(pair: &str) -> String {
    let key = percent_decode_str(pair.split('=').next().unwrap_or(""));
    key.decode_utf8_lossy()
        .to_lowercase()
        .replace(['-', '_'], "")
}

fn is_secret(pair: &str) -> bool {
    let key = key_of(pair);
    key.contains("pass") && key != "passfile"
}

/// The one kind of secret that is not sent to the server.
fn is_passphrase(pair: &str) -> bool {
    key_of(pair) == "passphrase"
}

impl<'a> Address<'a> {
    /// `apart` says that the resource has a password beside its URL.
    pub(crate) fn split(url: &'a str, apart: bool) -> Self {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or(("", url));
        let (has_authority, rest) = rest
            .strip_prefix("//")
            .map_or((false, rest), |rest| (true, rest));
        let end = rest.find(['/', '?', '#']).unwrap_or(rest.len());
        let (authority, rest) = rest.split_at(if has_authority { end } else { 0 });
        let (userinfo, hosts) = authority.rsplit_once('@').unzip();
        // To libpq a `#` is a part of a value.
        let has_fragments = !scheme.to_ascii_lowercase().starts_with("postgres");
        let hash = rest.rfind('#').filter(|_| has_fragments);
        let (rest, fragment) = rest.split_at(hash.unwrap_or(rest.len()));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let query: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).collect();
        let lone_is_secret =
            takes_lone_secret(scheme) && !apart && !query.iter().any(|pair| is_secret(pair));
        let (user, password) = match userinfo.map(|both| (both, both.split_once(':'))) {
            None => (None, None),
            Some((_, Some((user, password)))) => (Some(user), Some(password)),
            Some((lone, None)) if lone_is_secret => (None, Some(lone)),
            Some((user, None)) => (Some(user), None),
        };
        let hosts = hosts.unwrap_or(authority);
        Self {
            scheme,
            has_authority,
            user,
            password,
            hosts,
            path,
            query,
            fragment,
        }
    }

    /// Equal for two URLs only if their connects go to the same place.
    pub(super) fn place(&self) -> String {
        let ways = self
            .query
            .iter()
            .filter(|pair| WAYS.contains(&&*key_of(pair)));
        let socket = if self.hosts.is_empty() || self.scheme.ends_with("unix") {
            self.path
        } else {
            ""
        };
        let (scheme, hosts) = (self.scheme.to_lowercase(), self.hosts.to_lowercase());
        format!("{scheme} {hosts} {socket} {:?}", Vec::from_iter(ways))
    }

    /// Whether the one word before its `@` is taken for a password.
    pub(super) fn has_lone_secret(&self) -> bool {
        self.user.is_none() && self.password.is_some_and(|word| !word.is_empty())
    }

    pub(super) fn has_password(&self) -> bool {
        self.password.is_some_and(|word| !word.is_empty())
            || (self.query.iter()).any(|pair| is_secret(pair) && !is_passphrase(pair))
    }

    pub(super) fn without_password(mut self) -> Self {
        // The colon of `redis://ann:@host` keeps the user from being read as a password.
        let needs_colon =
            takes_lone_secret(self.scheme) && self.user.is_some_and(|user| !user.is_empty());
        self.password = needs_colon.then_some("");
        self.query
            .retain(|pair| !is_secret(pair) || is_passphrase(pair));
        self
    }

    pub(super) fn without_secrets(self) -> Self {
        let mut shown = self.without_password();
        shown.query.retain(|pair| !is_secret(pair));
        shown
    }

    /// The URL with the value of each `options` replaced, unless it has none.
    pub(super) fn with_options(&self, mut rewrite: impl FnMut(&str) -> String) -> Option<String> {
        let pairs = self.query.iter().map(|pair| match pair.split_once('=') {
            Some((key, value)) if key_of(key) == "options" => format!("{key}={}", rewrite(value)),
            _ => pair.to_string(),
        });
        let pairs: Vec<_> = pairs.collect();
        let query: Vec<_> = pairs.iter().map(String::as_str).collect();
        (query != self.query).then(|| {
            Address {
                query,
                ..self.clone()
            }
            .to_string()
        })
    }

    /// Takes from `older` each secret that this lacks.
    pub(super) fn inherit(mut self, older: &Self) -> Self {
        let (has_password, has_passphrase) = (
            self.has_password(),
            self.query.iter().any(|pair| is_passphrase(pair)),
        );
        if !has_password {
            self.password = older
                .password
                .filter(|word| !word.is_empty())
                .or(self.password);
        }
        let lacks = |pair: &&str| match is_passphrase(pair) {
            true => !has_passphrase,
            false => is_secret(pair) && !has_password,
        };
        self.query.extend(older.query.iter().copied().filter(lacks));
        self
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}",
            self.scheme,
            if self.has_authority { "//" } else { "" }
        )?;
        match (self.user, self.password) {
            (Some(user), Some(password)) => write!(f, "{user}:{password}@")?,
            (Some(lone), None) | (None, Some(lone)) => write!(f, "{lone}@")?,
            (None, None) => {}
        }
        let mark = if self.query.is_empty() { "" } else { "?" };
        let Self {
            hosts,
            path,
            fragment,
            ..
        } = self;
        write!(f, "{hosts}{path}{mark}{}{fragment}", self.query.join("&"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_secrets_and_takes_them_back() {
        for (url, shown) in [
            (
                "postgres://app:s%40c@db:1,b:2/shop?a=b",
                "postgres://app@db:1,b:2/shop?a=b",
            ),
            (
                "postgres://db/shop?user=me@x&p%61ssword=s",
                "postgres://db/shop?user=me@x",
            ),
            ("redis://s3cret@cache/2", "redis://cache/2"),
            (
                "rediss://:s3cret@cache#insecure",
                "rediss://@cache#insecure",
            ),
            ("redis://ann:s3cret@cache", "redis://ann:@cache"),
            ("redis://ann:@cache?pass=s", "redis://ann:@cache"),
            ("https://s3cret@api/v1", "https://api/v1"),
            (
                "sftp://ann:s@host/in?key=/k&passphrase=t",
                "sftp://ann@host/in?key=/k",
            ),
            (
                "sqlite:///var/me@work/a.db?mode=rwc",
                "sqlite:///var/me@work/a.db?mode=rwc",
            ),
            ("sqlite::memory:", "sqlite::memory:"),
        ] {
            let whole = Address::split(url, false);
            assert_eq!(whole.clone().without_secrets().to_string(), shown);
            assert_eq!(Address::split(shown, true).inherit(&whole).to_string(), url);
        }
    }

    #[test]
    fn every_way_to_another_server_is_another_place() {
        let place = |url| Address::split(url, false).place();
        let old = place("postgres://app:s@db/shop");
        assert_eq!(old, place("postgres://ann@DB/other?application_name=x"));
        for url in [
            "postgres://app@db:5433/shop",
            "postgres://app@db,evil/shop",
            "postgres://app@db/shop?h%6Fst=evil",
            "postgres://app@db/shop?hostaddr=127.0.0.2",
            "postgres://app@db/shop?Connect-To=127.0.0.2:1",
            "mysql://app@db/shop",
        ] {
            assert_ne!(old, place(url), "{url}");
        }
        assert_ne!(
            place("unix://localhost/a.sock"),
            place("unix://localhost/b.sock")
        );
    }
}
