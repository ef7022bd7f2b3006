//! Registering, changing and deleting one resource.

use std::sync::Arc;
use std::time::Duration;

use crate::Cause;

use super::Definition;
use super::core::{Core, Fault, Outcome, Principal, check_name, wrong};
use super::entry::{Entry, Origin, Phase};
use super::store::AuditEntry;
use crate::{Checked, Result};

/// The keys that mean nothing to a pool, but for whether it is shared at all.
const NOT_THE_POOLS: &[&str] = &["enabled", "owner", "shared_with"];

/// What an operator does to a running pool. None of it is stored.
#[derive(Clone, Copy)]
pub(crate) enum PoolCommand {
    Reset,
    Suspend,
    Resume,
}

/// What becomes of a resource that is to be enabled, if its server does not answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// The change fails.
    Now,
    /// It is tried again and again.
    Eventually,
}

impl Core {
    pub(crate) async fn register(
        self: &Arc<Self>,
        actor: &Principal,
        name: &str,
        definition: Definition,
    ) -> Outcome<Arc<Entry>> {
        let name = name.to_owned();
        self.check_vacant(&name)?;
        self.in_turn(actor, vec![name.clone()], async move |core, actor| {
            core.check_vacant(&name)?;
            core.check_room(&actor, 1)?;
            let entry = core.newcomer(&actor, &name, &definition)?;
            let note = AuditEntry::new(&actor, "register", &name).keys(entry.definition.0.keys());
            Ok(core
                .put_in_force(None, entry, Start::Now, Some(note))
                .await?)
        })
        .await
    }

    pub(super) fn newcomer(
        &self,
        actor: &Principal,
        name: &str,
        given: &Definition,
    ) -> Outcome<Entry> {
        check_name(name)?;
        let mut definition = given.clone();
        definition.0.retain(|_, value| !value.is_null());
        let owner = given.text("owner").filter(|_| actor.admin);
        let owner = owner.or((!actor.admin).then_some(&*actor.user));
        let opened = definition.opened(&self.store.key, &self.types, owner, None);
        let mut definition = opened.map_err(|error| wrong(format!("{name}: {error}")))?;
        if *actor.user != *Principal::program().user {
            definition = definition.or("owner", &*actor.user);
        }
        let entry = self.compile(name, definition.or("enabled", false), Origin::Store, None)?;
        check_owner(actor, entry)
    }

    pub(crate) async fn change(
        self: &Arc<Self>,
        actor: &Principal,
        name: &str,
        change: Definition,
    ) -> Outcome<Arc<Entry>> {
        self.amend(actor, name, change, "change").await
    }

    /// Enables or disables.
    pub(crate) async fn switch(
        self: &Arc<Self>,
        actor: &Principal,
        name: &str,
        on: bool,
    ) -> Outcome<Arc<Entry>> {
        let change = Definition::default().set("enabled", on);
        (self.amend(actor, name, change, if on { "enable" } else { "disable" })).await
    }

    fn changed(&self, old: &Entry, change: &Definition) -> Result<Definition> {
        let old = &old.definition;
        let new = old.changed(change, &self.types)?;
        new.opened(&self.store.key, &self.types, old.text("owner"), Some(old))
    }

    async fn amend(
        self: &Arc<Self>,
        actor: &Principal,
        name: &str,
        change: Definition,
        action: &'static str,
    ) -> Outcome<Arc<Entry>> {
        let name = self.changeable(actor, name)?.name.clone();
        self.in_turn(actor, vec![name.clone()], async move |core, actor| {
            let old = core.changeable(&actor, &name)?;
            let definition = core.changed(&old, &change)?;
            let definition = definition.or("enabled", false);
            let keys = definition.differences(&old.definition);
            let note = AuditEntry::new(&actor, action, &name)
                .keys(keys.iter().filter(|_| action == "change"));
            let note = Some(note).filter(|_| !keys.is_empty());
            // Even what no longer compiles can be disabled.
            let new = match action {
                "disable" => Entry {
                    definition,
                    ..Entry::clone(&old)
                },
                _ => core.compile(&name, definition, Origin::Store, Some(&old))?,
            };
            let start = if change.is_enabled() {
                Start::Now
            } else {
                Start::Eventually
            };
            let new = check_owner(&actor, new)?;
            Ok(core.put_in_force(Some(&old), new, start, note).await?)
        })
        .await
    }

    /// Brings the pool, the store and the names from `old` to `new`, or leaves them all as they
    /// were. Without a `note`, the store is not written.
    pub(super) async fn put_in_force(
        self: &Arc<Self>,
        old: Option<&Entry>,
        mut new: Entry,
        start: Start,
        note: Option<AuditEntry>,
    ) -> Result<Arc<Entry>> {
        let (name, serving) = (new.name.clone(), old.filter(|old| old.is_serving()));
        new.phase = match (serving, new.definition.is_enabled()) {
            (Some(old), true) => {
                // Only a reload insists on new defaults, so that they hold up no other change.
                let renewed = self.update(old, &new, old.stale && note.is_none()).await?;
                new.stale = old.stale && !renewed;
                Phase::Serving(self.broker().transaction_level(&name).await?)
            }
            (None, true) if start == Start::Now => self.enable(&new).await?,
            _ => Phase::Disabled,
        };
        if let Some(note) = note
            && let Err(error) = self
                .store
                .save(note, vec![(name.clone(), Some(new.definition.clone()))])
                .await
        {
            match serving {
                Some(old) if new.is_serving() => {
                    self.admin
                        .reassign(vec![(&name, Some(old.resource()?))])
                        .await?;
                }
                _ => self.drain(&new, Duration::MAX).await,
            }
            return Err(error);
        }
        let is_served = new.is_serving();
        let entry = self.settle(new);
        if let Some(old) = serving.filter(|_| !is_served) {
            self.drain(old, Duration::MAX).await;
        }
        Ok(entry)
    }

    /// Says whether the pool has taken all its settings anew.
    async fn update(&self, old: &Entry, new: &Entry, insist: bool) -> Result<bool> {
        let (broker, name) = (self.broker(), &*old.name);
        let mut keys = new.definition.differences(&old.definition);
        keys.retain(|key| !NOT_THE_POOLS.contains(key));
        // Access is taken away without a proof, so that a server that is down cannot prevent it.
        let is_anew = insist
            || (new.definition.is_shared() && !old.definition.is_shared())
            || keys.iter().any(|key| !matches!(*key, "min" | "max"));
        if is_anew {
            broker.update(name, new.resource()?).await?;
        } else if !keys.is_empty() {
            let (min, max) = new.compiled.clone()?.validated.size;
            broker.resize(name, min, max).await?;
        }
        Ok(is_anew)
    }

    /// Takes down the pool of an entry that serves.
    pub(super) async fn drain(&self, entry: &Entry, patience: Duration) {
        if let (true, Ok(resource)) = (entry.is_serving(), entry.resource())
            && let Err(error) = self.admin.disable(&entry.name, resource, patience).await
        {
            tollgate_actors::log!(warn, pool = entry.name, %error, "not drained");
        }
    }

    pub(crate) async fn delete(self: &Arc<Self>, actor: &Principal, name: &str) -> Outcome<()> {
        let name = self.changeable(actor, name)?.name.clone();
        self.in_turn(actor, vec![name.clone()], async move |core, actor| {
            let old = core.changeable(&actor, &name)?;
            let note = AuditEntry::new(&actor, "delete", &name);
            core.store.save(note, vec![(name.clone(), None)]).await?;
            core.forget(&name);
            core.drain(&old, Duration::MAX).await;
            Ok(())
        })
        .await
    }

    pub(crate) async fn command_pool(
        self: &Arc<Self>,
        actor: &Principal,
        name: &str,
        command: PoolCommand,
    ) -> Outcome<Arc<Entry>> {
        let name = self.managed(actor, name)?.name.clone();
        self.in_turn(actor, vec![name.clone()], async move |core, actor| {
            let (entry, broker) = (core.managed(&actor, &name)?, core.broker());
            if !entry.is_serving() {
                return Err(Fault::Conflict(format!(
                    "`{name}` has no pool until it is enabled"
                )));
            }
            let action = match command {
                PoolCommand::Reset => "reset",
                PoolCommand::Suspend => "suspend",
                PoolCommand::Resume => "resume",
            };
            core.store
                .save(AuditEntry::new(&actor, action, &name), Vec::new())
                .await?;
            match command {
                PoolCommand::Reset => broker.reset(&name).await?,
                PoolCommand::Suspend => broker.suspend(&name).await?,
                PoolCommand::Resume => broker.resume(&name).await?,
            }
            Ok(entry)
        })
        .await
    }

    /// Connects with a resource as it would be after `change`.
    pub(crate) async fn test(
        &self,
        actor: &Principal,
        name: &str,
        change: &Definition,
    ) -> Outcome<Checked> {
        let old = self.managed(actor, name)?;
        let definition = self.changed(&old, change)?;
        // Once it is changed, a resource of the file is no longer the operator's.
        let origin = match definition == old.definition {
            true => old.origin,
            false => Origin::Store,
        };
        match self
            .try_out(&self.compile(name, definition, origin, None)?)
            .await
        {
            // The minimums fill its budget, so no further pool fits. Its own has a connection.
            Err(Fault::Failed(error))
                if old.is_serving()
                    && change.0.is_empty()
                    && error.cause() == Some(Cause::BudgetTooSmall) =>
            {
                Ok(self.broker().check(name).await?)
            }
            outcome => outcome,
        }
    }

    /// Connects with a definition that is not registered.
    pub(crate) async fn test_new(
        &self,
        actor: &Principal,
        definition: &Definition,
    ) -> Outcome<Checked> {
        self.try_out(&self.newcomer(actor, "test", definition)?)
            .await
    }

    pub(super) async fn try_out(&self, entry: &Entry) -> Outcome<Checked> {
        let mut checked = self.admin.check_once(entry.resource()?).await?;
        checked.name.clone_from(&entry.name);
        Ok(checked)
    }
}

fn check_owner(actor: &Principal, entry: Entry) -> Outcome<Entry> {
    match actor.admin || entry.is_owned_by(actor) {
        true => Ok(entry),
        false => Err(Fault::Forbidden(
            "only an admin gives a resource another `owner`".into(),
        )),
    }
}
