//! Where a fleet's etcd is, and on what terms a broker joins.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use super::share::Times;
use crate::Secret;
use crate::names::{NAME_RULE, is_name};

const SHORTEST_TTL: Duration = Duration::from_secs(3);
const LONGEST_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

/// A fleet to join, for [`BrokerBuilder::shared_budget`](crate::BrokerBuilder::shared_budget).
/// Its settings are checked when the broker starts.
#[derive(Clone)]
#[must_use]
pub struct Fleet {
    pub(super) name: String,
    pub(super) etcd: Vec<String>,
    pub(super) floor: usize,
    pub(super) id: Option<String>,
    pub(super) login: Option<(String, Secret)>,
    pub(super) ca_file: Option<PathBuf>,
    /// The certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    share_ttl: Duration,
    floor_ttl: Duration,
}

impl Fleet {
    /// The fleet of this name, on the etcd whose members have these `http://` or `https://` URLs.
    pub fn new(name: impl Into<String>, etcd: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            name: name.into(),
            etcd: etcd.into_iter().map(Into::into).collect(),
            floor: 1,
            id: None,
            login: None,
            ca_file: None,
            identity: None,
            share_ttl: Duration::from_secs(15),
            floor_ttl: Duration::from_secs(3600),
        }
    }

    /// The connections that the broker keeps through an outage of etcd. Default 1.
    pub fn floor(mut self, connections: usize) -> Self {
        self.floor = connections;
        self
    }

    /// How long the share beyond the floor stays taken after the broker was last heard from. It
    /// gives that part up itself after two thirds of this. Default 15 s.
    pub fn share_ttl(mut self, time: Duration) -> Self {
        self.share_ttl = time;
        self
    }

    /// How long the floor stays taken after the broker was last heard from. Default an hour.
    pub fn floor_ttl(mut self, time: Duration) -> Self {
        self.floor_ttl = time;
        self
    }

    /// A name that survives a restart, and that no two running brokers have. The broker frees the
    /// floors that silent brokers of this name have left, so a crash loop cannot use the budget up.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Logs in to etcd. The password is asked for again at each connect.
    pub fn user(mut self, name: impl Into<String>, password: Secret) -> Self {
        self.login = Some((name.into(), password));
        self
    }

    /// A PEM file of the authorities to trust in place of the system's.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// The PEM files of a client certificate and of its key, which are read at each connect.
    pub fn client_certificate(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.identity = Some((cert.into(), key.into()));
        self
    }

    #[cfg(feature = "cli")]
    pub(crate) fn visit(mut self) -> Self {
        (self.floor_ttl, self.id) = (self.share_ttl, None);
        self
    }

    pub(super) fn times(&self) -> [Times; 2] {
        Times::of(self.floor_ttl, self.share_ttl)
    }

    /// The key that is at fault, and what is wrong. It quotes no URL.
    pub(crate) fn fault(&self, max: usize) -> Option<(&'static str, String)> {
        let needs_tls = self.ca_file.is_some() || self.identity.is_some();
        let identity = self.identity.iter().flat_map(|(cert, key)| [cert, key]);
        let is_text = |path: &PathBuf| path.to_string_lossy().contains("-----BEGIN");
        let has_text = identity.chain(&self.ca_file).any(is_text);
        let endpoint = |(nth, url): (usize, &String)| {
            let fault = endpoint_fault(url, needs_tls)?;
            Some(("etcd", format!("`etcd`: URL {nth} {fault}")))
        };
        let is_plain = |id: &String| {
            (1..=253).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic() && b != b'/')
        };
        let (key, fault): (_, &str) = match () {
            () if !is_name(&self.name) => ("name", &format!("must be {NAME_RULE}")),
            () if self.etcd.is_empty() => ("etcd", "needs the URL of at least one member"),
            () if !(1..=max).contains(&self.floor) => (
                "floor",
                &format!("is {}; it must be 1 to the `max` of {max}", self.floor),
            ),
            () if !(SHORTEST_TTL..=LONGEST_TTL).contains(&self.share_ttl) => {
                ("share_ttl", "must be between 3s and 30 days")
            }
            () if !(self.share_ttl..=LONGEST_TTL).contains(&self.floor_ttl) => {
                ("floor_ttl", "must be between `share_ttl` and 30 days")
            }
            () if has_text => {
                let fault =
                    "`ca_file`, `cert_file` and `key_file` take the path of a file, not its text";
                return Some(("ca_file", fault.to_owned()));
            }
            () if !self.id.iter().all(is_plain) => (
                "id_env",
                "or `id` must give 1 to 253 ASCII characters, without a space or /",
            ),
            () => return (1..).zip(&self.etcd).find_map(endpoint),
        };
        Some((key, format!("`{key}` {fault}")))
    }
}

fn endpoint_fault(text: &str, needs_tls: bool) -> Option<&'static str> {
    let url = Url::parse(text).ok();
    let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
        return Some("must be one address with its scheme, such as https://etcd-1:2379");
    };
    if text.contains('@') {
        return Some("has a user in it; give `user` and its password apart");
    }
    if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
        return Some("must end with its port");
    }
    (needs_tls && url.scheme() == "http").then_some("must be https://, since there are TLS files")
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Fleet").field("name", &self.name)).finish_non_exhaustive()
    }
}
