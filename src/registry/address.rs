//! Which parts of a URL are secrets, and which decide where they go.

use std::fmt;

use crate::Result;
use crate::adapter::{Place, Role, Url, UrlForm, UrlPair, UrlSyntax};

#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) url: Url,
    /// The word before its `@` is a password.
    is_lone_secret: bool,
}

/// Whether it decides where a connect goes, as any may that its adapter has not declared.
pub(crate) fn is_way(pair: &UrlPair<'_>) -> bool {
    pair.parameter().map_or(!pair.is_secret(), |one| {
        matches!(one.place, Place::Host | Place::Port) || one.role == Some(Role::Redirects)
    })
}

/// Whether it is a secret that the resource's own password would replace.
fn is_password(pair: &UrlPair<'_>) -> bool {
    pair.is_secret()
        && pair.key().to_lowercase().contains("pass")
        && !pair.is("passphrase")
        && !pair.is("sentinel_password")
}

impl Address {
    /// `apart` says that the resource has a password beside its URL.
    pub(crate) fn parse(text: &str, types: &[UrlSyntax], apart: bool) -> Result<Self> {
        let url = Url::parse(text, types)?;
        let is_lone_secret = url.syntax().has(UrlForm::LonePassword)
            && matches!(url.login(), (Some(_), None))
            && !apart
            && !url.query().any(|pair| is_password(&pair));
        Ok(Self {
            url,
            is_lone_secret,
        })
    }

    /// The user and the password, as written.
    fn login(&self) -> (Option<&str>, Option<&str>) {
        match self.url.login() {
            (lone, _) if self.is_lone_secret => (None, lone),
            login => login,
        }
    }

    fn set_login(&mut self, user: Option<&str>, password: Option<&str>) {
        self.is_lone_secret = user.is_none() && password.is_some();
        self.url.set_login(user.or(password), user.and(password));
    }

    /// Whether it has no host, or a scheme such as `x+unix`, so that its path is the place.
    pub(crate) fn leads_to_path(&self) -> bool {
        self.url.host_list().is_empty() || self.url.is_unix_socket()
    }

    /// Equal for two URLs only if their connects go to the same place.
    pub(super) fn place(&self) -> String {
        let url = &self.url;
        let ways = Vec::from_iter(url.query().filter(is_way).map(|pair| pair.as_written()));
        let socket = if self.leads_to_path() {
            url.path().as_written()
        } else {
            ""
        };
        let hosts = url.host_list().as_written().to_lowercase();
        format!("{} {hosts} {socket} {ways:?}", url.scheme())
    }

    pub(super) fn has_user(&self) -> bool {
        self.login().0.is_some_and(|user| !user.is_empty())
    }

    /// Whether the one word before its `@` is taken for a password.
    pub(super) fn has_lone_secret(&self) -> bool {
        self.is_lone_secret && !self.url.user().is_empty()
    }

    pub(super) fn has_password(&self) -> bool {
        self.login().1.is_some_and(|word| !word.is_empty())
            || self.url.query().any(|pair| is_password(&pair))
    }

    pub(super) fn without_password(&self) -> Self {
        self.without(is_password)
    }

    pub(super) fn without_secrets(&self) -> Self {
        self.without(|pair| pair.is_secret())
    }

    /// Without the password before its `@`, and without these pairs.
    fn without(&self, unwanted: impl Fn(&UrlPair<'_>) -> bool) -> Self {
        let pairs = self.url.query().filter(|pair| !unwanted(pair));
        let mut shown = self.clone();
        shown.url = self.url.with_query(pairs.map(|pair| pair.as_written()));
        // The colon keeps the user from being read as a password.
        let needs_colon = self.url.syntax().has(UrlForm::LonePassword) && self.has_user();
        shown.set_login(self.login().0, needs_colon.then_some(""));
        shown
    }

    /// The URL with the value of each `options` replaced, unless none changes.
    pub(super) fn with_options(&self, mut rewrite: impl FnMut(&str) -> String) -> Option<String> {
        let pairs = self
            .url
            .query()
            .map(|pair| match pair.as_written().split_once('=') {
                Some((key, value)) if pair.is("options") => format!("{key}={}", rewrite(value)),
                _ => pair.as_written().to_owned(),
            });
        let pairs: Vec<_> = pairs.collect();
        let is_same = self.url.query().map(|pair| pair.as_written()).eq(&pairs);
        (!is_same).then(|| self.url.with_query(pairs).to_string())
    }

    /// Takes from `older` each secret that this lacks.
    pub(super) fn inherit(&self, older: &Self) -> Self {
        let lacks = |pair: &UrlPair<'_>| match is_password(pair) {
            true => !self.has_password(),
            false => pair.is_secret() && !self.url.query().any(|own| own.is(&pair.key())),
        };
        // Encoded anew where the two read `+` differently.
        let inherited = older.url.query().filter(lacks).map(|pair| {
            match (older.url.has_driver(), self.url.has_driver()) {
                (true, false) => pair.as_written().replace('+', "%20"),
                (false, true) => pair.as_written().replace('+', "%2B"),
                _ => pair.as_written().to_owned(),
            }
        });
        let own = self.url.query().map(|pair| pair.as_written().to_owned());
        let mut whole = self.clone();
        whole.url = self.url.with_query(own.chain(inherited));
        if let (false, Some(password)) = (self.has_password(), older.login().1)
            && !password.is_empty()
        {
            // Elsewhere, a password without a colon before it would be a user.
            let may_be_lone = self.url.syntax().has(UrlForm::LonePassword);
            let user = self.login().0.or((!may_be_lone).then_some(""));
            whole.set_login(user, Some(password));
        }
        whole
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;
    use crate::{postgres::Postgres, redis::Redis, sftp::Sftp};

    fn split(url: &str, apart: bool) -> Address {
        let types = [
            UrlSyntax::of::<Postgres>(),
            UrlSyntax::of::<Redis>(),
            UrlSyntax::of::<Sftp>(),
        ];
        Address::parse(url, &types, apart).expect(url)
    }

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
            (
                "jdbc:postgresql://db/a?user=me&password=s+t",
                "jdbc:postgresql://db/a?user=me",
            ),
            ("postgresql+pg8000://me:s@db", "postgresql+pg8000://me@db"),
            ("redis://s3cret@cache/2", "redis://cache/2"),
            (
                "rediss://:s3cret@cache#insecure",
                "rediss://@cache#insecure",
            ),
            ("redis://ann:s3cret@cache", "redis://ann:@cache"),
            ("redis://ann:@cache?pass=s", "redis://ann:@cache"),
            (
                "redis+sentinel://s3cret@a/main?sentinel_password=t",
                "redis+sentinel://a/main",
            ),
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
            let whole = split(url, false);
            assert_eq!(whole.without_secrets().to_string(), shown);
            assert_eq!(split(shown, true).inherit(&whole).to_string(), url);
        }
    }

    #[test]
    fn every_way_to_another_server_is_another_place() {
        let place = |url| split(url, false).place();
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
