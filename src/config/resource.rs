//! One `[resources.NAME]` table.

use std::path::Path;

use secrecy::{ExposeSecret, SecretString};

use super::entry::{Entry, Fault};
use super::layer::Layer;
use super::types::Types;
use crate::names::{NAME_RULE, is_name};
use crate::{Resource, Secret, secret};

pub(super) const OWN_KEYS: &[&str] = &[
    "url",
    "url_env",
    "fallbacks",
    "replicas",
    "password_env",
    "password_file",
    "enabled",
    "owner",
    "shared_with",
    "max_per_user",
    "pool_mode",
];

/// A resource as the file has it. No variable has been read for it yet.
#[derive(Clone)]
pub(super) struct Declared {
    pub(super) name: String,
    pub(super) enabled: bool,
    pub(super) layer: Layer,
    pub(super) url_line: usize,
    url: Url,
    pub(super) fallbacks: UrlList,
    pub(super) replicas: UrlList,
    password: Option<Secret>,
}

#[derive(Clone, Default)]
pub(super) struct UrlList {
    pub(super) line: Option<usize>,
    urls: Vec<SecretString>,
}

#[derive(Clone)]
enum Url {
    Written(SecretString),
    InVariable(String),
}

impl Declared {
    /// `folder` is where a relative `password_file` starts.
    pub(super) fn read(table: &Entry<'_>, types: &Types, folder: &Path) -> Result<Self, Fault> {
        let name = table.key;
        if !is_name(name) {
            return Err(table.fault(format!("the name of a resource must be {NAME_RULE}")));
        }
        let heading = format!("[resources.{name}]");
        let entries = table.table().map_err(|_| {
            table.must_be(&format!("a table: write {heading} with its `url` below"))
        })?;
        if let Some(entry) = entries.iter().find(|entry| entry.key == "password") {
            return Err(entry.fault(
                "unknown key `password`; use `password_env` or `password_file`, or put it in the \
                 URL",
            ));
        }
        let url = either(&entries, "url", "url_env")?;
        let options = match url {
            Some(entry) if entry.key == "url" => {
                let found = types.of_url(entry.text()?);
                let found = found.map_err(|cause| entry.fault(cause).of(name))?;
                found.syntax.options()
            }
            _ => types.options(),
        };
        // Before the missing URL is reported, because a misspelt `url` is the likelier fault.
        let layer = Layer::read(&entries, &heading, &options, OWN_KEYS).map_err(|fault| {
            let nested = entries.iter().find(|one| one.line == fault.line);
            match nested.filter(|one| url.is_none() && one.line == table.line) {
                Some(one) if one.table().is_ok() => table.fault(
                    r#"a resource's name with a dot needs quotes, as in [resources."eu.orders"]"#,
                ),
                _ => fault,
            }
        })?;
        let url = url.ok_or_else(|| table.fault(format!("{heading} needs `url` or `url_env`")))?;
        let password = password(&entries, folder)?;
        let list = |key: &str| {
            let entry = entries.iter().find(|entry| entry.key == key);
            entry.map_or(Ok(UrlList::default()), |entry| urls(entry, name, types))
        };
        let enabled = entries.iter().find(|entry| entry.key == "enabled");
        entries.iter().try_for_each(check_users)?;
        entries.iter().try_for_each(check_unsealed)?;
        Ok(Self {
            name: name.to_owned(),
            enabled: enabled.map_or(Ok(true), Entry::flag)?,
            layer,
            url_line: url.line,
            url: match url.key {
                "url" => Url::Written(url.text()?.into()),
                _ => Url::InVariable(variable_name(url)?.to_owned()),
            },
            fallbacks: list("fallbacks")?,
            replicas: list("replicas")?,
            password,
        })
    }

    /// The URL, the fallbacks and the replicas, in that order.
    pub(super) fn urls(&self, types: &Types) -> Result<Vec<SecretString>, Fault> {
        let url =
            (self.url(types)).map_err(|cause| Fault::new(self.url_line, cause).of(&self.name))?;
        Ok([&[url], &self.fallbacks.urls[..], &self.replicas.urls].concat())
    }

    /// The resource at these [`urls`](Self::urls).
    pub(super) fn at(&self, urls: &[SecretString]) -> Resource {
        let resource = Resource::new(urls[0].expose_secret());
        let mut others = urls[1..].iter().map(ExposeSecret::expose_secret);
        let fallbacks = others.by_ref().take(self.fallbacks.urls.len());
        let resource = fallbacks.fold(resource, Resource::fallback);
        let resource = others.fold(resource, Resource::replica);
        let resource = resource.settings(self.layer.settings.clone());
        self.password
            .iter()
            .cloned()
            .fold(resource, Resource::password)
    }

    pub(super) fn type_name(&self, types: &Types) -> Option<&'static str> {
        let url = self.url(types).ok()?;
        Some(types.of_url(url.expose_secret()).ok()?.name)
    }

    fn url(&self, types: &Types) -> Result<SecretString, String> {
        match &self.url {
            Url::Written(url) => Ok(url.clone()),
            Url::InVariable(name) => {
                let url = secret::variable(name).map_err(|error| error.to_string())?;
                (types.of_url(&url))
                    .map_err(|cause| format!("in the environment variable `{name}`: {cause}"))?;
                Ok(url.into())
            }
        }
    }
}

/// An export has the form of a settings file, but only a registry can open what it has sealed.
fn check_unsealed(entry: &Entry<'_>) -> Result<(), Fault> {
    let is_sealed = |text: &&str| text.starts_with(super::SEALED);
    match entry.key == "on_connect" && entry.texts()?.iter().any(is_sealed) {
        true => Err(entry.fault("`on_connect` is sealed by a registry; write the statements out")),
        false => Ok(()),
    }
}

/// Only a registry has a use for these keys.
fn check_users(entry: &Entry<'_>) -> Result<(), Fault> {
    let users = match entry.key {
        "owner" => vec![entry.text()?],
        "shared_with" => entry.texts()?,
        "max_per_user" if entry.count()? == 0 => return Err(entry.must_be("at least 1")),
        "pool_mode" if !matches!(entry.text()?, "transaction" | "session") => {
            return Err(entry.must_be(r#""transaction" or "session""#));
        }
        _ => return Ok(()),
    };
    match users.into_iter().all(is_name) {
        true => Ok(()),
        false => Err(entry.fault(format!("`{}`: a user's name is {NAME_RULE}", entry.key))),
    }
}

fn urls(entry: &Entry<'_>, resource: &str, types: &Types) -> Result<UrlList, Fault> {
    let one = entry.key.trim_end_matches('s');
    let checked = (1..)
        .zip(entry.texts()?)
        .map(|(nth, url)| match types.of_url(url) {
            Ok(_) => Ok(url.into()),
            Err(cause) => Err(entry.fault(format!("{one} {nth}: {cause}")).of(resource)),
        });
    Ok(UrlList {
        line: Some(entry.line),
        urls: checked.collect::<Result<_, _>>()?,
    })
}

pub(super) fn password(entries: &[Entry<'_>], folder: &Path) -> Result<Option<Secret>, Fault> {
    Ok(match either(entries, "password_env", "password_file")? {
        Some(entry) if entry.key == "password_env" => Some(secret::env(variable_name(entry)?)),
        Some(entry) => Some(secret::file(folder.join(entry.text()?))),
        None => None,
    })
}

/// The entry of one of two keys that exclude each other.
fn either<'e, 'a>(
    entries: &'e [Entry<'a>],
    one: &str,
    other: &str,
) -> Result<Option<&'e Entry<'a>>, Fault> {
    let mut found = (entries.iter()).filter(|entry| entry.key == one || entry.key == other);
    match (found.next(), found.next()) {
        (_, Some(second)) => Err(second.fault(format!("give `{one}` or `{other}`, not both"))),
        (first, None) => Ok(first),
    }
}

/// Later errors show the name, so a URL or password that was put in its place must end here.
pub(super) fn variable_name<'a>(entry: &Entry<'a>) -> Result<&'a str, Fault> {
    let name = entry.text()?;
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match plain && name.starts_with(|c: char| !c.is_ascii_digit()) {
        true => Ok(name),
        false => Err(entry.must_be(
            "the name of an environment variable (letters, digits and _, with no $), not its value",
        )),
    }
}
