//! Registering, changing and deleting one resource.

use std::sync::Arc;
use std::time::Duration;

use super::Definition;
use super::core::{Core, Fault, Outcome, Principal, check_name, wrong};
use super::entry::{Entry, Origin, Phase};
use super::session::{Changed, Session};
use super::store::AuditEntry;
use crate::{Cause, Checked, Result};

/// The keys that mean nothing to a pool, but for whether it is shared at all.
const NOT_THE_POOLS: &[&str] = &[
    "enabled",
    "max_per_user",
    "owner",
    "pool_mode",
    "shared_with",
];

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

impl Session {
    pub(crate) async fn register(self, name: &str, definition: Definition) -> Changed {
        let name = name.to_owned();
        self.core.check_vacant(&name)?;
        self.in_turn(vec![name.clone()], async move |this| {
            this.core.check_vacant(&name)?;
            this.check_room(1)?;
            let entry = this.newcomer(&name, &definition)?;
            let note = this.note("register", &name).keys(entry.definition.0.keys());
            let entry = this.core.put_in_force(None, entry, Start::Now, Some(note));
            Ok(entry.await?)
        })
        .await
    }

    pub(super) fn newcomer(&self, name: &str, given: &Definition) -> Outcome<Entry> {
        check_name(name)?;
        let Self { core, who } = self;
        let mut definition = given.clone();
        definition.0.retain(|_, value| !value.is_null());
        let owner = given.text("owner").filter(|_| who.admin);
        let owner = owner.or((!who.admin).then_some(&*who.user));
        let opened = definition.opened(&core.store.key, &core.types, owner, None);
        let mut definition = opened.map_err(|error| wrong(format!("{name}: {error}")))?;
        if *who.user != *Principal::program().user {
            definition = definition.or("owner", &*who.user);
        }
        let entry = core.compile(name, definition.or("enabled", false), Origin::Store, None)?;
        check_owner(who, entry)
    }

    /// Enables or disables.
    pub(crate) async fn switch(self, name: &str, on: bool) -> Changed {
        let change = Definition::default().set("enabled", on);
        (self.amend(name, change, if on { "enable" } else { "disable" }, None)).await
    }

    /// With `revisions`, only if the resource still has one of them.
    pub(crate) async fn change(
        self,
        name: &str,
        change: Definition,
        revisions: Option<Vec<String>>,
    ) -> Changed {
        self.amend(name, change, "change", revisions).await
    }

    async fn amend(
        self,
        name: &str,
        change: Definition,
        action: &'static str,
        revisions: Option<Vec<String>>,
    ) -> Changed {
        let name = self.changeable(name)?.name.clone();
        self.in_turn(vec![name.clone()], async move |this| {
            let (core, old) = (&this.core, this.changeable(&name)?);
            if !old.has_one_of(revisions.as_deref()) {
                return Err(Fault::Stale(format!(
                    "`{name}` has changed since you read it; nothing was saved"
                )));
            }
            let definition = core.changed(&old, &change)?;
            let definition = definition.or("enabled", false);
            let keys = definition.differences(&old.definition);
            let note = this
                .note(action, &name)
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
            let new = check_owner(&this.who, new)?;
            Ok(core.put_in_force(Some(&old), new, start, note).await?)
        })
        .await
    }

    pub(crate) async fn delete(self, name: &str) -> Outcome<()> {
        let name = self.changeable(name)?.name.clone();
        self.in_turn(vec![name.clone()], async move |this| {
            let old = this.changeable(&name)?;
            let note = this.note("delete", &name);
            let heirs = this.core.outranked_by(&old).await?;
            this.core.store.delete(note, name.clone(), heirs).await?;
            this.core.forget(&name);
            this.core.drain(&old, Duration::MAX).await;
            Ok(())
        })
        .await
    }

    pub(crate) async fn command_pool(self, name: &str, command: PoolCommand) -> Changed {
        let name = self.managed(name)?.name.clone();
        self.in_turn(vec![name.clone()], async move |this| {
            let (entry, broker) = (this.managed(&name)?, this.core.broker());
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
            let note = this.note(action, &name);
            this.core.store.save(note, Vec::new()).await?;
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
    pub(crate) async fn test(&self, name: &str, change: &Definition) -> Outcome<Checked> {
        let old = self.managed(name)?;
        let definition = self.core.changed(&old, change)?;
        // Once it is changed, a resource of the file is no longer the operator's.
        let origin = match definition == old.definition {
            true => old.origin,
            false => Origin::Store,
        };
        let entry = self.core.compile(name, definition, origin, None)?;
        let is_unchanged = old.is_serving() && change.0.is_empty();
        Ok(match self.core.try_out(&entry).await {
            // The minimums fill its budget, so no further pool fits. Its own has a connection.
            Err(error) if is_unchanged && error.cause() == Some(Cause::BudgetTooSmall) => {
                self.core.broker().check(name).await?
            }
            outcome => outcome?,
        })
    }

    /// Connects with a definition that is not registered.
    pub(crate) async fn test_new(&self, definition: &Definition) -> Outcome<Checked> {
        let entry = self.newcomer("test", definition)?;
        Ok(self.core.try_out(&entry).await?)
    }
}

impl Core {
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
            && let Err(error) = self.store.save(note, vec![new.row()]).await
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

    pub(super) async fn try_out(&self, entry: &Entry) -> Result<Checked> {
        let mut checked = self.admin.check_once(entry.resource()?).await?;
        checked.name.clone_from(&entry.name);
        Ok(checked)
    }

    fn changed(&self, old: &Entry, change: &Definition) -> Result<Definition> {
        let old = &old.definition;
        let new = old.changed(change, &self.types)?;
        new.opened(&self.store.key, &self.types, old.text("owner"), Some(old))
    }
}

fn check_owner(who: &Principal, entry: Entry) -> Outcome<Entry> {
    match who.admin || entry.is_owned_by(who) {
        true => Ok(entry),
        false => Err(Fault::Forbidden(
            "only an admin gives a resource another `owner`".into(),
        )),
    }
}
