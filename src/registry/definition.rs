//! A resource as its owner has written it, and changes to that.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::address::Address;
use super::core::wrong;
use crate::Result;
use crate::adapter::UrlSyntax;
use crate::names::is_name;

const URL_KEYS: &[&str] = &["url", "url_env"];
const PASSWORD_KEYS: &[&str] = &["password", "password_env", "password_file"];

/// In bytes of JSON.
const LARGEST: usize = 64 * 1024;

/// The keys of one `[resources.NAME]` table, and `password`. As a change, it holds only the keys
/// to set or unset; the default one changes nothing. It serializes whole, so with its secrets,
/// unless it comes from a [`Listing`](super::Listing).
///
/// ```
/// use tollgate::registry::Definition;
///
/// let orders = Definition::new("postgres://app@db/orders").set("password", "s3cret");
/// let change = Definition::default().set("idle_timeout", "5m").unset("max");
/// ```
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
#[must_use]
pub struct Definition(pub(crate) Map<String, Json>);

impl Definition {
    /// The resource at this URL.
    pub fn new(url: &str) -> Self {
        Self::default().set("url", url)
    }

    /// Sets a key to text, a number, a flag or a list of texts. The registry checks it.
    pub fn set(mut self, key: &str, value: impl Serialize) -> Self {
        // No key takes a table, so the check then names this one.
        let value = serde_json::to_value(value).unwrap_or(Json::Object(Map::new()));
        self.0.insert(key.to_owned(), value);
        self
    }

    /// In a change, puts a key back to its default.
    pub fn unset(self, key: &str) -> Self {
        self.set(key, ())
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub(crate) fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        let list = self.0.get(key).and_then(Json::as_array);
        list.into_iter().flatten().filter_map(Json::as_str)
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.0.get("enabled") == Some(&Json::Bool(true))
    }

    pub(super) fn is_shared(&self) -> bool {
        self.texts("shared_with").next().is_some()
    }

    /// Sets a key that has no value yet.
    pub(super) fn or(self, key: &str, value: impl Serialize) -> Self {
        if self.has(key) {
            self
        } else {
            self.set(key, value)
        }
    }

    /// The keys in which the two differ.
    pub(super) fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.0.keys().chain(other.0.keys()).map(String::as_str);
        keys.filter(|key| self.0.get(*key) != other.0.get(*key))
            .collect()
    }

    fn has_password_apart(&self) -> bool {
        PASSWORD_KEYS
            .iter()
            .any(|key| self.0.get(*key).is_some_and(|value| !value.is_null()))
    }

    pub(super) fn has_password(&self, types: &[UrlSyntax]) -> bool {
        self.has_password_apart() || self.addresses(types).any(|one| one.has_password())
    }

    /// The URLs that are written out, its own first.
    pub(crate) fn urls(&self) -> impl Iterator<Item = &str> {
        self.text("url")
            .into_iter()
            .chain(self.texts("fallbacks"))
            .chain(self.texts("replicas"))
    }

    /// One that is no URL leads nowhere, and is refused when the definition is checked.
    fn addresses(&self, types: &[UrlSyntax]) -> impl Iterator<Item = Address> {
        (self.urls()).flat_map(move |url| Address::parse(url, types, self.has_password_apart()))
    }

    pub(super) fn places(&self, types: &[UrlSyntax]) -> BTreeSet<String> {
        let variable = self.text("url_env").map(str::to_owned);
        self.addresses(types)
            .map(|one| one.place())
            .chain(variable)
            .collect()
    }

    /// Replaces each URL. `rewrite` is also told its key.
    pub(super) fn rewrite_urls(&mut self, mut rewrite: impl FnMut(&str, &str) -> String) {
        for key in ["url", "fallbacks", "replicas"] {
            let urls = match self.0.get_mut(key) {
                Some(Json::Array(urls)) => urls.iter_mut().collect(),
                other => Vec::from_iter(other),
            };
            for url in urls {
                if let Json::String(url) = url {
                    *url = rewrite(key, url);
                }
            }
        }
    }

    pub(super) fn without_secrets(&self, types: &[UrlSyntax]) -> Self {
        let (mut shown, apart) = (self.clone(), self.has_password_apart());
        (shown.0).retain(|key, _| key != "password" && !secret_keys(types).any(|one| one == key));
        shown.rewrite_urls(|_, url| match Address::parse(url, types, apart) {
            Ok(address) => address.without_secrets().to_string(),
            Err(_) => "***".to_owned(),
        });
        shown
    }

    /// This definition after `change`. A URL that comes without its secrets keeps those of the old
    /// URL to the same place, and no secret goes to another place unless it is given again.
    pub(super) fn changed(&self, change: &Self, types: &[UrlSyntax]) -> Result<Self> {
        let gives = |keys: &[&str]| keys.iter().any(|key| change.text(key).is_some());
        let replaces_password = gives(PASSWORD_KEYS) || change.has("password");
        let parse = |url: &str| Address::parse(url, types, change.has_password_apart());
        let own = Vec::from_iter(self.addresses(types));
        if change.addresses(types).any(|new| new.has_lone_secret())
            && (self.has_password_apart() || own.iter().any(Address::has_user))
        {
            return Err(wrong(
                "the word before the URL's `@` could be a user or a password; write `USER:@` or \
                 `:PASSWORD@`",
            ));
        }
        let in_url = change
            .text("url")
            .is_some_and(|url| parse(url).is_ok_and(|new| new.has_password()));

        let mut next = self.clone();
        next.0.retain(|key, _| {
            let gone = |keys: &[&str], replaced| replaced && keys.contains(&&**key);
            !gone(URL_KEYS, gives(URL_KEYS)) && !gone(PASSWORD_KEYS, replaces_password || in_url)
        });
        next.0.extend(change.0.clone());
        next.0.retain(|_, value| !value.is_null());

        if !next.places(types).is_subset(&self.places(types)) {
            let password =
                (self.has_password(types) && !replaces_password && !in_url).then_some("password");
            let statements = self.texts("on_connect").next().map(|_| "on_connect");
            let kept = |key: &&str| *key != "password" && self.has(key) && !change.has(key);
            if let Some(key) = password.or(secret_keys(types).chain(statements).find(kept)) {
                return Err(wrong(format!(
                    "the host changes, so give `{key}` again, or null for none; the stored one is \
                     not sent to another host"
                )));
            }
        }
        next.rewrite_urls(|key, url| {
            if !change.has(key) {
                return match Address::parse(url, types, self.has_password_apart()) {
                    Ok(old) if replaces_password => old.without_password().to_string(),
                    _ => url.to_owned(),
                };
            }
            let Ok(new) = parse(url) else {
                return url.to_owned();
            };
            match own.iter().find(|old| old.place() == new.place()) {
                Some(old) if replaces_password => new.inherit(&old.without_password()).to_string(),
                Some(old) => new.inherit(old).to_string(),
                None => url.to_owned(),
            }
        });
        Ok(next)
    }

    /// As the settings reader takes it, and the password apart.
    pub(super) fn table(&self) -> Result<(toml::Table, Option<&str>)> {
        if serde_json::to_string(&self.0).map_or(0, |text| text.len()) > LARGEST {
            return Err(wrong("a resource's definition may be 64 KiB long"));
        }
        let password = self.text("password");
        if self.has("password") && password.is_none() {
            return Err(wrong("`password` must be text"));
        }
        if password.is_some() && (self.has("password_env") || self.has("password_file")) {
            return Err(wrong(
                "give only one of `password`, `password_env` and `password_file`",
            ));
        }
        let entries = self.0.iter().filter(|(key, _)| *key != "password");
        let table = entries.map(|(key, value)| match toml::Value::try_from(value) {
            Ok(value) => Ok((key.clone(), value)),
            Err(_) if is_name(key) => {
                Err(wrong(format!("`{key}` holds null or too large a number")))
            }
            Err(_) => Err(wrong("a key is unknown")),
        });
        Ok((table.collect::<Result<_>>()?, password))
    }

    pub(super) fn of_table(table: &toml::Table) -> Self {
        (table.iter()).fold(Self::default(), |all, (key, value)| all.set(key, value))
    }
}

/// The settings that hold a secret, of every type.
fn secret_keys(types: &[UrlSyntax]) -> impl Iterator<Item = &'static str> {
    let parameters = types.iter().flat_map(|one| one.parameters);
    parameters.filter(|one| one.secret).map(|one| one.name)
}

/// Shows the keys alone.
impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Definition")
            .field(&Vec::from_iter(self.0.keys()))
            .finish()
    }
}
