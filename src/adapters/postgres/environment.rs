//! What libpq takes from the process: the `PG*` variables, and files in the user's home.

use std::env;
use std::path::{Path, PathBuf};

use tokio::fs;

use super::params::{Params, SslMode};
use crate::Result;
use crate::adapters::bad_setting;

/// Each with the parameter that it stands in for. The value of one that asks for more than this
/// adapter can do is refused, as it is in a URL.
const VARIABLES: &[(&str, &str)] = &[
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLSNI", "sslsni"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSERVICE", "service"),
];

/// Files that count if they exist at a connect, and the URL names no other.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct UsualFiles {
    roots: Option<PathBuf>,
    revoked: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

/// An empty one counts as unset.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(env::VarError::NotPresent) => Ok(None),
        Err(_) => Err(bad_setting(format!("the variable {name} is not UTF-8"))),
    }
}

/// The folder of the TLS files, and the password file.
fn home() -> Option<(PathBuf, PathBuf)> {
    if cfg!(windows) {
        let folder = Path::new(&env::var_os("APPDATA")?).join("postgresql");
        return Some((folder.clone(), folder.join("pgpass.conf")));
    }
    let home = env::home_dir()?;
    Some((home.join(".postgresql"), home.join(".pgpass")))
}

impl Params {
    /// Fills in each parameter that is not among those `given`. It reads no file.
    pub(super) fn take_environment(&mut self, given: &[String]) -> Result<()> {
        let (folder, passfile) = home().unzip();
        for (name, parameter) in VARIABLES {
            if !given.iter().any(|one| one == parameter)
                && let Some(value) = variable(name)?
            {
                let taken = self.set(parameter, &value);
                taken.map_err(|error| bad_setting(format!("the variable {name}: {error}")))?;
            }
        }
        if variable("PGREQUIRESSL")?.is_some_and(|value| value.starts_with('1')) {
            self.sslmode.get_or_insert(SslMode::Require);
        }
        let usual = |name| folder.as_ref().map(|folder| folder.join(name));
        let named = |name| variable(name).map(|path| path.map(PathBuf::from));
        self.passfile = self.passfile.take().or(passfile);
        self.usual = UsualFiles {
            roots: usual("root.crt"),
            revoked: usual("root.crl"),
            certificate: named("PGSSLCERT")?.or(usual("postgresql.crt")),
            key: named("PGSSLKEY")?.or(usual("postgresql.key")),
        };
        if self.sslmode == Some(SslMode::VerifyCa) && self.sslrootcert.is_none() {
            self.sslrootcert = self.usual.roots.clone();
        }
        Ok(())
    }

    /// These params with the usual files that exist now.
    pub(super) async fn with_usual_files(&self) -> Result<Self> {
        let mut params = self.clone();
        let usual = std::mem::take(&mut params.usual);
        if params.sslmode == Some(SslMode::Disable) {
            return Ok(params);
        }
        if params.sslrootcert.is_none() && !params.system_roots {
            params.sslrootcert = existing(usual.roots).await;
        }
        if params.sslrootcert.is_some()
            && let Some(list) = existing(usual.revoked).await
        {
            let list = list.display();
            return Err(bad_setting(format!(
                "{list} lists revoked certificates, which is not supported"
            )));
        }
        if params.sslcert.is_none() {
            params.sslcert = existing(usual.certificate).await;
        }
        if let (Some(certificate), None) = (&params.sslcert, &params.sslkey)
            && let Some(key) = existing(usual.key).await
        {
            let text = fs::read_to_string(certificate).await.unwrap_or_default();
            params.sslkey = Some(key).filter(|_| !text.contains("PRIVATE KEY-----"));
        }
        Ok(params)
    }
}

async fn existing(path: Option<PathBuf>) -> Option<PathBuf> {
    let path = path?;
    fs::metadata(&path).await.is_ok().then_some(path)
}
