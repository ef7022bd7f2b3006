//! Which stored resource the operator's flows and commands mean by a name.
//!
//! Any user can take a free name. So only an admin's resources count, and those of the owners that
//! the operator names.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use rusqlite::Connection;
use secrecy::ExposeSecret;

use super::Definition;
use super::core::Core;
use super::entry::{Entry, Origin, resource_of};
use super::store::{Store, working_folder};
use crate::adapter::{Place, Url, UrlSyntax};
use crate::config::Reader;
use crate::{BoxError, Error, Resource, Result};

/// Those who have a valid admin's token, and those who never had another kind.
const ADMINS: &str = "select user from token group by user having min(admin) \
                      or max(admin and revoked is null and coalesce(expires > strftime('%FT%R:%fZ'), true))";

#[derive(Default)]
pub(crate) struct Directory {
    admins: HashSet<String>,
    /// Each with the present name, the latest rename first.
    former: Vec<(String, String)>,
    /// Where the server's relative paths begin.
    folder: Option<String>,
}

/// The name that a resource has now, or why it may not be used. `None` if there is none.
pub(crate) type Found = Option<Result<String, String>>;

impl Directory {
    /// A store that is not `is_current` has version 1, which lacks all but the tokens.
    pub(super) fn read(connection: &Connection, is_current: bool) -> Result<Self, BoxError> {
        let select = if is_current {
            ADMINS.into()
        } else {
            ADMINS.replace("expires", "null")
        };
        let admins = connection
            .prepare(&select)?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let mut directory = Self {
            admins,
            ..Self::default()
        };
        if is_current {
            let mut select =
                connection.prepare("select former, name from former_name order by rowid desc")?;
            directory.former = select
                .query_map([], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            directory.folder =
                connection.query_one("select folder from store", [], |row| row.get(0))?;
        }
        Ok(directory)
    }

    /// `owner_of` gives `Some` for each resource that exists.
    fn find(
        &self,
        name: &str,
        owners: &[String],
        owner_of: impl Fn(&str) -> Option<Option<String>>,
    ) -> Found {
        let renamed = self.former.iter().filter(|(former, _)| former == name);
        let candidates = [name]
            .into_iter()
            .chain(renamed.map(|(_, now)| now.as_str()));
        let judged = candidates.filter_map(|now| {
            Some(match owner_of(now)?.filter(|owner| !self.admins.contains(owner) && !owners.contains(owner)) {
                Some(owner) => Err(format!(
                    "`{now}` belongs to {owner}, who is no admin; to use it, give a flow `owners = [\"{owner}\"]`, or a command `--owner {owner}`"
                )),
                None => Ok(now.to_owned()),
            })
        });
        judged.min_by_key(Result::is_err)
    }
}

impl Core {
    pub(crate) async fn directory(&self) -> Result<Directory> {
        self.store
            .read(|connection| Directory::read(connection, true))
            .await
    }

    /// The resources that once had its name, and in whose place it has been used since. Deleting it must
    /// not lead its users back to them.
    pub(super) async fn outranked_by(&self, entry: &Entry) -> Result<Vec<String>> {
        let (directory, owner) = (self.directory().await?, entry.definition.text("owner"));
        let is_admins = owner.is_none_or(|owner| directory.admins.contains(owner));
        let has_its_owner = |name: &String| {
            self.get(name)
                .is_some_and(|other| other.definition.text("owner") == owner)
        };
        let heirs = directory
            .former
            .iter()
            .filter(|(former, now)| *former == entry.name && (is_admins || has_its_owner(now)));
        Ok(heirs.map(|(_, now)| now.clone()).collect())
    }

    /// A resource of the settings file is the operator's, whoever its `owner` is.
    pub(crate) fn find(&self, directory: &Directory, name: &str, owners: &[String]) -> Found {
        directory.find(name, owners, |name| {
            let entry = self.get(name)?;
            Some(
                entry
                    .definition
                    .text("owner")
                    .filter(|_| entry.origin == Origin::Store)
                    .map(Into::into),
            )
        })
    }
}

/// A store as it was at one moment, for a command beside the server.
#[derive(Default)]
pub(crate) struct Snapshot {
    definitions: BTreeMap<String, Definition>,
    directory: Directory,
    types: Vec<UrlSyntax>,
}

impl Snapshot {
    /// Empty if there is no store in `folder`.
    pub(crate) fn read(folder: &Path, key_file: &Path, reader: &Reader) -> Result<Self> {
        let (stored, directory) = Store::look(folder, key_file)?.unwrap_or_default();
        Ok(Self {
            definitions: stored.into_iter().collect(),
            directory,
            types: reader.syntaxes(),
        })
    }

    pub(crate) fn find(&self, name: &str, owners: &[String]) -> Option<Result<Stored, String>> {
        let owner_of = |name: &str| Some(self.definitions.get(name)?.text("owner").map(Into::into));
        let found = self.directory.find(name, owners, owner_of)?;
        Some(found.and_then(|now| {
            let definition = &self.definitions[&now];
            let elsewhere = (self.directory.folder.as_ref())
                .filter(|folder| Some(*folder) != working_folder().as_ref());
            match elsewhere.filter(|_| has_relative_path(definition, &self.types)) {
                _ if !definition.is_enabled() => Err(format!("`{now}` is disabled")),
                Some(folder) => Err(format!(
                    "`{now}` has a relative path, so run this in the server's folder, {folder}"
                )),
                None => Ok(Stored(definition.clone())),
            }
        }))
    }
}

fn has_relative_path(definition: &Definition, types: &[UrlSyntax]) -> bool {
    let is_relative = |url: &str| {
        Url::parse(url, types).is_ok_and(|url| {
            let parameters = url.syntax().parameters;
            let path = url.path().text().unwrap_or_default();
            let is_absolute = url.host_list().is_empty()
                && Path::new(&path).is_absolute()
                && !path.starts_with("/./");
            !parameters.iter().any(|one| one.place == Place::Host) && !is_absolute
        })
    };
    definition.urls().any(is_relative)
        || definition
            .text("password_file")
            .is_some_and(|path| Path::new(path).is_relative())
}

/// One resource of a [`Snapshot`].
#[derive(Clone, PartialEq)]
pub(crate) struct Stored(Definition);

impl Stored {
    /// As the server would run it, but with each URL replaced.
    pub(crate) fn resource<E: From<Error>>(
        &self,
        reader: &Reader,
        name: &str,
        mut replace: impl FnMut(&str) -> Result<String, E>,
    ) -> Result<Resource, E> {
        let (_, urls) = resource_of(reader, name, &self.0, Origin::Store)?;
        let mut definition = self.0.clone().set("url", urls[0].expose_secret());
        definition.0.remove("url_env");
        let mut outcome = Ok(());
        definition.rewrite_urls(|_, url| {
            replace(url).unwrap_or_else(|error| {
                outcome = Err(error);
                String::new()
            })
        });
        outcome?;
        Ok(resource_of(reader, name, &definition, Origin::Store)?.0)
    }
}
