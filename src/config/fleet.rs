//! The `[fleet]` table.

use std::path::Path;

use super::budget::Budget;
use super::entry::{Entry, Fault, unknown_key};
use super::resource::{password, variable_name};
use crate::fleet::Fleet;
use crate::secret;

const KEYS: &[&str] = &[
    "etcd",
    "name",
    "user",
    "password_env",
    "password_file",
    "ca_file",
    "cert_file",
    "key_file",
    "share_ttl",
    "floor_ttl",
    "id_env",
];

/// `folder` is where relative paths start.
pub(super) fn read(table: &Entry<'_>, folder: &Path) -> Result<Fleet, Fault> {
    let entries = table.table()?;
    if let Some(other) = entries.iter().find(|entry| !KEYS.contains(&entry.key)) {
        return Err(match other.key {
            "floor" | "shared" | "max" => {
                other.fault(format!("`{}` belongs under [budgets.NAME]", other.key))
            }
            key => unknown_key(key, other.line, "in [fleet]", KEYS),
        });
    }
    let find = |key| entries.iter().find(|entry| entry.key == key);
    let needs = |key| table.fault(format!("[fleet] needs `{key}`"));
    let path = |key| {
        find(key)
            .map(|entry| Ok(folder.join(entry.text()?)))
            .transpose()
    };

    let etcd = find("etcd").ok_or_else(|| needs("etcd"))?;
    let etcd = etcd.text().map(|one| vec![one]).or_else(|_| etcd.texts())?;
    let name = find("name").ok_or_else(|| needs("name"))?.text()?;
    let mut fleet = Fleet::new(name, etcd);
    match (find("user"), password(&entries, folder)?) {
        (Some(user), Some(password)) => fleet = fleet.user(user.text()?, password),
        (Some(user), None) => {
            return Err(user.fault("`user` needs `password_env` or `password_file`"));
        }
        (None, Some(_)) => return Err(needs("user")),
        (None, None) => {}
    }
    match (path("cert_file")?, path("key_file")?) {
        (Some(certificate), Some(key)) => fleet = fleet.client_certificate(certificate, key),
        (Some(_), None) => return Err(needs("key_file")),
        (None, Some(_)) => return Err(needs("cert_file")),
        (None, None) => {}
    }
    for entry in &entries {
        fleet = match entry.key {
            "ca_file" => fleet.ca_file(folder.join(entry.text()?)),
            "share_ttl" => fleet.share_ttl(entry.duration()?),
            "floor_ttl" => fleet.floor_ttl(entry.duration()?),
            // It may be unset for a command that is run by hand with the servers' file.
            "id_env" => secret::variable(variable_name(entry)?)
                .into_iter()
                .fold(fleet, Fleet::id),
            _ => fleet,
        };
    }
    match fleet.fault(usize::MAX) {
        None => Ok(fleet),
        Some((key, fault)) => Err(find(key).unwrap_or(table).fault(fault)),
    }
}

impl Budget {
    pub(super) fn fleet(&self, fleet: Option<&Fleet>) -> Option<Fleet> {
        Some(fleet?.clone().floor(self.shared?.floor))
    }
}
