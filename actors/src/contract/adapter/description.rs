//! What an adapter states about itself.

use serde::Serialize;

use super::{Model, Queue, UrlForm};
use crate::{Adapter, BoxError, Request};

/// One thing that a user can say about a resource of a type, in its URL or as a setting.
///
/// ```
/// use tollgate_actors::adapter::{Parameter, ParameterKind, Place};
///
/// const PARAMETERS: &[Parameter] = &[
///     Parameter::new("port", Place::Port, ParameterKind::Integer).default("5432"),
///     Parameter::new("password", Place::Password, ParameterKind::Text).secret(),
/// ];
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[must_use]
pub struct Parameter {
    /// Its name; in a query or as a setting, its key.
    pub name: &'static str,
    /// Where it is written.
    pub place: Place,
    /// What it takes.
    pub kind: ParameterKind,
    /// What holds when it is left out, as a user would write that.
    pub default: Option<&'static str>,
    /// Whether its value must never be shown.
    pub secret: bool,
    /// One sentence on what it does.
    pub about: &'static str,
    /// What it means to the broker, beside its adapter.
    #[serde(skip)]
    pub role: Option<Role>,
}

impl Parameter {
    /// A parameter that has no default and is no secret.
    pub const fn new(name: &'static str, place: Place, kind: ParameterKind) -> Self {
        Self {
            name,
            place,
            kind,
            default: None,
            secret: false,
            about: "",
            role: None,
        }
    }

    /// Sets the default.
    pub const fn default(mut self, value: &'static str) -> Self {
        self.default = Some(value);
        self
    }

    /// Makes it a secret.
    pub const fn secret(mut self) -> Self {
        self.secret = true;
        self
    }

    /// Says what it does.
    pub const fn about(mut self, sentence: &'static str) -> Self {
        self.about = sentence;
        self
    }

    /// Gives it a role.
    pub const fn role(mut self, role: Role) -> Self {
        self.role = Some(role);
        self
    }
}

/// What a [`Parameter`] means to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It sets the pool's `max`, unless the resource does.
    Max,
    /// It sets the pool's `wait_timeout` in seconds, unless the resource does. 0 is a day.
    WaitSeconds,
    /// Without it the adapter turns to the process's own account, so a server's users must give it.
    RequiredOfUsers,
    /// A boolean setting that keeps requests away from the rest of this machine. A registry turns it
    /// on unless the definition sets it, and always for a resource that is shared.
    Confines,
    /// It sends the connect somewhere else than to the URL's host. A server's users may not give it,
    /// and a registry asks for the password again when it changes.
    Redirects,
}

/// Where a connect goes, from [`Adapter::servers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Server {
    /// A name or an IP address without brackets, and a port.
    Tcp(String, u16),
    /// A Unix socket.
    Socket,
    /// Whichever the others name, as the sentinels of a server do.
    Discovered,
}

/// Where a [`Parameter`] is written: in `scheme://user:password@host:port/path?query`, or beside
/// the URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Place {
    /// The URL's user.
    User,
    /// The URL's password.
    Password,
    /// The URL's host.
    Host,
    /// The URL's port.
    Port,
    /// The URL's path.
    Path,
    /// A key in the URL's query.
    Query,
    /// A setting of the resource, which [`Address::option`](super::Address::option) gives.
    Setting,
}

/// What a [`Parameter`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ParameterKind {
    /// Any text.
    Text,
    /// A whole number.
    Integer,
    /// `true` or `false`.
    Boolean,
    /// A duration such as `5s`.
    Duration,
    /// A file or folder on the machine that runs the broker.
    LocalPath,
    /// One of these words.
    Choice(&'static [&'static str]),
}

/// The versions of one server product that an adapter supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Versions {
    /// What [`Adapter::server_version`] begins with, such as `PostgreSQL`.
    pub product: &'static str,
    /// The oldest version, such as `12` or `10.6`.
    pub oldest: &'static str,
    /// The newest. It covers those that it is the beginning of: `17` covers `17.4`.
    pub newest: &'static str,
}

impl Versions {
    /// The versions from `oldest` to `newest`, with both.
    pub const fn new(product: &'static str, oldest: &'static str, newest: &'static str) -> Self {
        Self {
            product,
            oldest,
            newest,
        }
    }

    fn cover(&self, server: &str) -> bool {
        let Some(version) = server.strip_prefix(self.product).map(numbers) else {
            return false;
        };
        let newest = numbers(self.newest);
        version >= numbers(self.oldest) && version.iter().take(newest.len()).le(&newest)
    }
}

/// The first run of digits and dots.
fn numbers(text: &str) -> Vec<u64> {
    let from_first = text.trim_start_matches(|c: char| !c.is_ascii_digit());
    let mut runs = from_first.split(|c: char| !c.is_ascii_digit() && c != '.');
    let parts = runs.next().unwrap_or_default().split('.');
    parts.map_while(|part| part.parse().ok()).collect()
}

/// What to tell a user whose server is none of the `supported` ones.
pub(crate) fn version_warning(supported: &[Versions], server: &str) -> Option<String> {
    if supported.is_empty() || supported.iter().any(|versions| versions.cover(server)) {
        return None;
    }
    let ranges: Vec<_> = (supported.iter())
        .map(|one| format!("{} {} to {}", one.product, one.oldest, one.newest))
        .collect();
    let ranges = ranges.join(", ");
    Some(format!(
        "{server} is outside the supported versions: {ranges}"
    ))
}

/// Something that can be done with a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Operation {
    /// [`Pool::lease`](crate::Pool::lease), which every type has.
    Lease,
    /// [`Broker::get`](crate::Broker::get).
    Get,
    /// [`Broker::put`](crate::Broker::put).
    Put,
    /// [`Broker::catalog`](crate::Broker::catalog) and [`Broker::schema`](crate::Broker::schema).
    Catalog,
}

/// What one of a broker's adapters states, from [`Broker::types`](crate::Broker::types).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// [`Adapter::NAME`].
    pub name: &'static str,
    /// [`Adapter::SYSTEM`].
    #[serde(skip)]
    pub system: &'static str,
    /// [`Adapter::SCHEMES`].
    pub schemes: &'static [&'static str],
    /// [`Adapter::URL_FORMS`].
    pub url_forms: &'static [UrlForm],
    /// [`Adapter::PARAMETERS`].
    pub parameters: &'static [Parameter],
    /// What its resources can do.
    pub operations: Vec<Operation>,
    /// [`Adapter::MODEL`].
    pub model: Model,
    /// [`Model::takes_records`], for a client that has only the serialized form.
    pub takes_records: bool,
    /// [`Adapter::DELIVERY_METADATA`].
    #[serde(skip)]
    pub delivery_metadata: &'static [(&'static str, &'static str)],
    /// [`Adapter::VERSIONS`].
    pub versions: &'static [Versions],
    /// [`Adapter::check_shared`].
    #[serde(skip)]
    pub check_shared: fn(&Request) -> Result<(), BoxError>,
}

impl Description {
    pub(crate) fn of<A: Adapter>(adapter: &A) -> Self {
        let operations = [
            Some(Operation::Lease),
            adapter.as_get().map(|_| Operation::Get),
            adapter.as_put().map(|_| Operation::Put),
            adapter.as_catalog().map(|_| Operation::Catalog),
        ];
        let is_queue = adapter.as_get().is_some_and(|get| get.is_queue());
        let model = match is_queue && !A::MODEL.get_consumes() {
            true => Model::Messages(Queue::Transactional),
            false => A::MODEL,
        };
        Self {
            name: A::NAME,
            system: A::SYSTEM,
            schemes: A::SCHEMES,
            url_forms: A::URL_FORMS,
            parameters: A::PARAMETERS,
            operations: operations.into_iter().flatten().collect(),
            takes_records: model.takes_records(),
            model,
            delivery_metadata: A::DELIVERY_METADATA,
            check_shared: A::check_shared,
            versions: A::VERSIONS,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_outside_every_range_is_warned_of() {
        let supported = [
            Versions::new("MariaDB", "10.6", "11"),
            Versions::new("OpenSSH", "7.4", "9.9"),
        ];
        for (server, warned) in [
            ("MariaDB 10.6", false),
            ("MariaDB 10.11.14-0+deb12u2", false),
            ("MariaDB 11.99.1", false),
            ("OpenSSH_9.2p1 Debian-2", false),
            ("MariaDB 10.5.29", true),
            ("MariaDB 12.0", true),
            ("MariaDB", true),
            ("MySQL 10.6", true),
            ("OpenSSH_9.10p1", true),
        ] {
            let warning = version_warning(&supported, server);
            assert_eq!(warning.is_some(), warned, "{server}");
        }
        assert_eq!(version_warning(&[], "anything 1"), None);
    }
}
