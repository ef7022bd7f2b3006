//! One resource of a registry, at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use tokio::sync::Notify;
use tollgate_actors::internal::{AdapterState, Validated};

use super::Definition;
use super::core::{Core, Principal, check_name, wrong};
use super::store::key::Key;
use crate::adapter::{Operation, Role, UrlSyntax};
use crate::config::Reader;
use crate::{BrokerBuilder, Error, ErrorKind, Reset, Resource, Result, Secret, TransactionLevel};

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) name: String,
    /// Stays with the resource through changes and new names.
    pub(crate) id: u64,
    pub(crate) origin: Origin,
    pub(crate) definition: Definition,
    pub(crate) phase: Phase,
    /// The error of a stored definition that does not work here.
    pub(crate) compiled: Result<Arc<Compiled>>,
    pub(super) adapter_state: AdapterState,
    pub(crate) types: Arc<[UrlSyntax]>,
    pub(super) key: Arc<Key>,
    /// The defaults have changed since its pool took its settings.
    pub(super) stale: bool,
}

pub(crate) struct Compiled {
    pub(crate) validated: Validated,
    /// With that of a `url_env`.
    pub(crate) urls: Vec<SecretString>,
    pub(super) resource: Resource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Store,
    File,
}

#[derive(Clone)]
pub(crate) enum Phase {
    Disabled,
    /// Becomes `Serving` when a try of this `round` works.
    Starting {
        round: u64,
        /// Has a try given up, for a change that waits.
        make_way: Arc<Notify>,
        cause: Option<Error>,
    },
    Serving(TransactionLevel),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Gets and puts, without a sight of its definition.
    Use,
    Manage,
}

/// Whether callers can reach a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// They cannot.
    Disabled,
    /// It is to be enabled, and that is tried until it works.
    Starting,
    /// They can.
    Enabled,
}

/// What a [`Registry`](super::Registry) says of one resource.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Listing {
    /// Its name.
    pub name: String,
    /// Its adapter's name, unless its stored definition no longer works.
    #[serde(rename = "type")]
    pub type_name: Option<&'static str>,
    /// Whether callers can reach it.
    pub state: State,
    /// Why it has not started yet.
    pub cause: Option<String>,
    /// Whether it comes from the settings file.
    pub read_only: bool,
    /// Known while it is enabled.
    pub transaction_level: Option<TransactionLevel>,
    /// What callers can do with it now.
    pub operations: Vec<Operation>,
    /// Whether a password is stored, or a file or variable is named for one.
    pub has_password: bool,
    /// Its keys, without the secrets. `on_connect` and a URL's `options` are sealed: the registry takes
    /// them back in a change or an import.
    #[serde(flatten)]
    pub definition: Definition,
}

pub(super) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Entry {
    pub(crate) fn access(&self, who: &Principal) -> Option<Access> {
        if who.admin || self.is_owned_by(who) {
            return Some(Access::Manage);
        }
        let mut users = self.definition.texts("shared_with");
        users.any(|user| *user == *who.user).then_some(Access::Use)
    }

    pub(super) fn is_owned_by(&self, who: &Principal) -> bool {
        self.definition.text("owner") == Some(&who.user)
    }

    pub(super) fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving(_))
    }

    pub(crate) fn type_name(&self) -> Option<&'static str> {
        Some(self.compiled.as_ref().ok()?.validated.kind.name)
    }

    /// The most calls and scopes that one user may have on it at once.
    pub(crate) fn max_per_user(&self) -> Option<u64> {
        self.definition.0.get("max_per_user")?.as_u64()
    }

    /// Changes with its definition, and tells nothing of that.
    pub(crate) fn revision(&self) -> String {
        let keys = BTreeMap::from_iter(&self.definition.0);
        let digest = self
            .key
            .digest(&format!("revision {}", serde_json::json!(keys)));
        digest[..12]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    pub(crate) fn has_one_of(&self, revisions: Option<&[String]>) -> bool {
        revisions.is_none_or(|known| known.contains(&self.revision()))
    }

    /// As the store takes it.
    pub(super) fn row(&self) -> (String, Option<Definition>) {
        (self.name.clone(), Some(self.definition.clone()))
    }

    pub(super) fn resource(&self) -> Result<Resource> {
        Ok(self.compiled.clone()?.resource.clone())
    }

    /// What its callers are told, unless it serves.
    pub(crate) fn refusal(&self) -> Option<Error> {
        Some(match &self.phase {
            Phase::Serving(_) => return None,
            Phase::Disabled => Error::new(ErrorKind::UnknownTarget, "the resource is disabled"),
            Phase::Starting { cause, .. } => {
                let cause = cause
                    .as_ref()
                    .map(|cause| format!("; the last try gave: {cause}"));
                let message = format!("the resource is starting{}", cause.unwrap_or_default());
                Error::new(ErrorKind::Connection, message)
            }
        })
    }

    pub(crate) fn listing(&self) -> Listing {
        let (state, cause, transaction_level) = match &self.phase {
            Phase::Disabled => (State::Disabled, self.compiled.as_ref().err(), None),
            Phase::Starting { cause, .. } => (State::Starting, cause.as_ref(), None),
            Phase::Serving(level) => (State::Enabled, None, Some(*level)),
        };
        let compiled = self.compiled.as_ref().ok().filter(|_| self.is_serving());
        let operations = compiled.map(|one| one.validated.kind.operations.clone());
        let shown = self.definition.without_secrets(&self.types);
        Listing {
            name: self.name.clone(),
            type_name: self.type_name(),
            state,
            cause: cause.map(Error::to_string),
            read_only: self.origin == Origin::File,
            transaction_level,
            operations: operations.unwrap_or_default(),
            has_password: self.definition.has_password(&self.types),
            definition: shown.sealed(&self.key, &self.types, &self.definition),
        }
    }
}

/// With all its URLs, its own first.
pub(super) fn resource_of(
    reader: &Reader,
    name: &str,
    definition: &Definition,
    origin: Origin,
) -> Result<(Resource, Vec<SecretString>)> {
    let named = |error: Error| error.with_resource(name);
    let (table, password) = definition.table().map_err(named)?;
    let (mut resource, urls) = reader.resource(name, table).map_err(named)?;
    if let Some(password) = password {
        resource = resource.password(Secret::fixed(password));
    }
    if origin == Origin::Store {
        resource = resource.without_environment();
    }
    let is_shared = definition.is_shared();
    if is_shared {
        resource = resource.reset(Reset::Always);
    }
    for one in reader.parameters(urls[0].expose_secret()) {
        if one.role == Some(Role::Confines) && (is_shared || !definition.has(one.name)) {
            resource = resource.option(one.name, "true");
        }
    }
    Ok((resource, urls))
}

impl Core {
    /// Checks a definition. The result is disabled, and succeeds `older` if there is one.
    pub(super) fn compile(
        &self,
        name: &str,
        definition: Definition,
        origin: Origin,
        older: Option<&Entry>,
    ) -> Result<Entry> {
        self.compile_under(None, name, definition, origin, older)
    }

    /// With the layers of `builder` in the place of the broker's.
    pub(super) fn compile_under(
        &self,
        builder: Option<&BrokerBuilder>,
        name: &str,
        definition: Definition,
        origin: Origin,
        older: Option<&Entry>,
    ) -> Result<Entry> {
        check_name(name)?;
        let named = |error: Error| error.with_resource(name);
        let (mut resource, urls) = resource_of(&self.reader, name, &definition, origin)?;
        let adapter_state = older
            .map(|older| older.adapter_state.clone())
            .unwrap_or_default();
        let adapter_state = adapter_state.attach(&mut resource);
        let validated = self.admin.validate(resource.clone(), builder);
        let validated = validated.map_err(named)?;
        // The broker keeps a budget that a reload has dropped, but a restart would not.
        if let (Some((budget, _)), None) = (&validated.budget, builder)
            && !self.budgets.borrow().contains_key(budget)
        {
            return Err(named(wrong(format!(
                "no budget is named `{budget}` any more"
            ))));
        }
        let compiled = Ok(Arc::new(Compiled {
            validated,
            urls,
            resource,
        }));
        let mut entry = self.entry(name, definition, origin, compiled);
        (entry.id, entry.adapter_state) = (older.map_or(entry.id, |older| older.id), adapter_state);
        Ok(entry)
    }

    /// A new one, disabled. If it has not `compiled`, it can be listed, mended and deleted, but not enabled.
    pub(super) fn entry(
        &self,
        name: &str,
        definition: Definition,
        origin: Origin,
        compiled: Result<Arc<Compiled>>,
    ) -> Entry {
        Entry {
            name: name.to_owned(),
            id: next_number(),
            origin,
            definition,
            phase: Phase::Disabled,
            compiled,
            adapter_state: AdapterState::default(),
            types: self.types.clone(),
            key: self.store.key.clone(),
            stale: false,
        }
    }
}
