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
use super::entry::{Origin, resource_of};
use super::store::Store;
use crate::config::Reader;
use crate::{BoxError, Error, Resource, Result};

/// Those with an admin's token, and those who had one and have no token now.
const ADMINS: &str = "select user from token group by user \
                      having max(admin and revoked is null) or (max(admin) and min(revoked is not null))";

#[derive(Default)]
pub(crate) struct Directory {
    admins: HashSet<String>,
    /// Each with the present name, the latest rename first.
    former: Vec<(String, String)>,
}

/// The name that a resource has now, or why it may not be used. `None` if there is none.
pub(crate) type Found = Option<Result<String, String>>;

impl Directory {
    pub(super) fn read(connection: &Connection, has_former_names: bool) -> Result<Self, BoxError> {
        let admins = connection
            .prepare(ADMINS)?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let mut former = Vec::new();
        if has_former_names {
            let mut select =
                connection.prepare("select former, name from former_name order by rowid desc")?;
            former = select
                .query_map([], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
        }
        Ok(Self { admins, former })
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
}

impl Snapshot {
    /// Empty if there is no store in `folder`.
    pub(crate) fn read(folder: &Path, key_file: &Path) -> Result<Self> {
        let (stored, directory) = Store::look(folder, key_file)?.unwrap_or_default();
        Ok(Self {
            definitions: stored.into_iter().collect(),
            directory,
        })
    }

    pub(crate) fn find(&self, name: &str, owners: &[String]) -> Option<Result<Stored, String>> {
        let owner_of = |name: &str| Some(self.definitions.get(name)?.text("owner").map(Into::into));
        let found = self.directory.find(name, owners, owner_of)?;
        Some(found.map(|now| Stored(self.definitions[&now].clone())))
    }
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
