//! Whether a server's key is the one that was expected.

use std::io;
use std::path::{Path, PathBuf};

use russh::keys::known_hosts::known_host_keys_path;
use russh::keys::{Algorithm, HashAlg, PublicKey, parse_public_key_base64};

use super::params::{Params, Trust};
use crate::Result;
use crate::adapters::bad_setting;

/// What is known of one server's keys. It is read anew for each connect.
pub(super) struct Expected {
    /// As `known_hosts` writes it.
    host: String,
    /// Where the fingerprints come from, if not from the URL.
    file: Option<PathBuf>,
    fingerprints: Vec<String>,
    algorithms: Vec<Algorithm>,
    revoked: Vec<String>,
}

impl Expected {
    /// It reads files, so it blocks.
    pub(super) fn load(params: &Params) -> Result<Self> {
        let mut expected = Self {
            host: match params.endpoint.port {
                22 => params.endpoint.host.clone(),
                port => format!("[{}]:{port}", params.endpoint.host),
            },
            file: None,
            fingerprints: Vec::new(),
            algorithms: Vec::new(),
            revoked: Vec::new(),
        };
        match &params.trust {
            Trust::Fingerprints(pinned) => expected.fingerprints.clone_from(pinned),
            Trust::File(file) => expected.read(params, file, true)?,
            Trust::UsualFiles => {
                expected.read(params, Path::new("/etc/ssh/ssh_known_hosts"), false)?;
                if let Some(home) = std::env::home_dir() {
                    expected.read(params, &home.join(".ssh/known_hosts"), false)?;
                }
            }
        }
        Ok(expected)
    }

    fn read(&mut self, params: &Params, file: &Path, is_named: bool) -> Result<()> {
        self.file = Some(file.to_owned());
        let unreadable = |cause| bad_setting(format!("cannot read {}: {cause}", file.display()));
        let bytes = match std::fs::read(file) {
            Err(error) if !is_named && error.kind() == io::ErrorKind::NotFound => return Ok(()),
            bytes => bytes.map_err(|error| {
                let kind = crate::open_files::kind_of(&error);
                crate::Error::new(kind, unreadable(error.to_string()).to_string())
                    .with_source(error)
            })?,
        };
        // `russh` passes over `@revoked`, and gives up the whole file for one line that it cannot
        // read. It is needed only for hashed names.
        let mut keys = Vec::new();
        for line in String::from_utf8_lossy(&bytes).lines() {
            match *line.split_whitespace().collect::<Vec<_>>() {
                ["@revoked", _, _, key, ..] => {
                    let key = parse_public_key_base64(key).ok();
                    self.revoked.extend(key.as_ref().map(fingerprint));
                }
                [hosts, _, key, ..]
                    if !hosts.starts_with(['#', '@'])
                        && hosts.split(',').any(|host| host == self.host) =>
                {
                    keys.extend(parse_public_key_base64(key).ok());
                }
                _ => {}
            }
        }
        match known_host_keys_path(&params.endpoint.host, params.endpoint.port, file) {
            Ok(found) => keys.extend(found.into_iter().map(|(_, key)| key)),
            Err(error) if keys.is_empty() => return Err(unreadable(error.to_string())),
            Err(_) => {}
        }
        for key in keys {
            self.fingerprints.push(fingerprint(&key));
            self.algorithms.push(key.algorithm());
        }
        Ok(())
    }

    /// A server has several keys, and must be asked for one of a type that is known.
    pub(super) fn knows(&self, offered: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        (self.algorithms.iter()).any(|known| known == offered || is_rsa(known) && is_rsa(offered))
    }

    pub(super) fn check(&self, key: &PublicKey) -> Result<()> {
        let (host, print) = (&self.host, fingerprint(key));
        let offer = format!("{host} offered the {} key {print}", key.algorithm());
        if self.revoked.contains(&print) {
            return Err(bad_setting(format!("{offer}, which is revoked")));
        }
        if self.fingerprints.contains(&print) {
            return Ok(());
        }
        let problem = match self.fingerprints.is_empty() {
            true => "and no key is known for it",
            false => "which is not the key expected: it has changed, or this is another machine",
        };
        let line = PublicKey::from(key.key_data().clone()).to_openssh();
        let remedy = match (&self.file, line) {
            (Some(file), Ok(line)) => {
                format!(", or add this line to {}:\n  {host} {line}", file.display())
            }
            _ => String::new(),
        };
        Err(bad_setting(format!(
            "{offer}, {problem}\n  if its owner confirms that key, put `fingerprint={print}` in \
             the URL{remedy}"
        )))
    }
}

fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}
