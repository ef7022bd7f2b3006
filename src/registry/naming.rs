//! Giving resources other names.

use std::sync::Arc;
use tollgate_actors::internal::Closed;

use super::core::{Core, Fault, Outcome, Principal};
use super::entry::Entry;
use super::store::AuditEntry;
use crate::Health;

impl Core {
    pub(crate) async fn rename(
        self: &Arc<Self>,
        actor: &Principal,
        name: &str,
        to: &str,
    ) -> Outcome<Arc<Entry>> {
        let (name, to) = (self.changeable(actor, name)?.name.clone(), to.to_owned());
        self.check_vacant(&to)?;
        self.in_turn(
            actor,
            vec![name.clone(), to.clone()],
            async move |core, actor| {
                let old = core.changeable(&actor, &name)?;
                core.check_vacant(&to)?;
                let new = Entry {
                    name: to.clone(),
                    ..Entry::clone(&old)
                };
                let rows = vec![
                    (name.clone(), None),
                    (to.clone(), Some(new.definition.clone())),
                ];
                core.store
                    .save(AuditEntry::new(&actor, "rename", &name).keys([&to]), rows)
                    .await?;
                let mut closed = Closed::default();
                if old.is_serving() {
                    let was_suspended = core.is_suspended(&name);
                    let names = vec![(&*name, None), (&*to, Some(new.resource()?))];
                    closed = core.admin.reassign(names).await?;
                    if was_suspended {
                        core.broker().suspend(&to).await?;
                    }
                }
                let entry = core.settle(new);
                core.forget(&name);
                closed.drained().await;
                Ok(entry)
            },
        )
        .await
    }

    /// Whom each is shared with stays with the name, so that no caller loses its way.
    pub(crate) async fn swap(
        self: &Arc<Self>,
        actor: &Principal,
        name: &str,
        with: &str,
    ) -> Outcome<Arc<Entry>> {
        let (one, other) = (self.changeable(actor, name)?, self.changeable(actor, with)?);
        let names = [one.name.clone(), other.name.clone()];
        self.in_turn(actor, names.to_vec(), async move |core, actor| {
            let [name, with] = &names;
            let (one, other) = (
                core.changeable(&actor, name)?,
                core.changeable(&actor, with)?,
            );
            check_swap(
                &one,
                &other,
                core.is_suspended(name) || core.is_suspended(with),
            )?;
            let renamed = |from: &Entry, to: &Entry| {
                let mut definition = from.definition.clone();
                definition.0.remove("shared_with");
                if let Some(users) = to.definition.0.get("shared_with") {
                    definition = definition.set("shared_with", users);
                }
                let entry = core.compile(&to.name, definition, from.origin, Some(from))?;
                Outcome::Ok(Entry {
                    phase: from.phase.clone(),
                    ..entry
                })
            };
            let new = [renamed(&other, &one)?, renamed(&one, &other)?];
            let rows = new
                .iter()
                .map(|one| (one.name.clone(), Some(one.definition.clone())));
            core.store
                .save(
                    AuditEntry::new(&actor, "swap", name).keys([with]),
                    rows.collect(),
                )
                .await?;
            let moved = match one.is_serving() {
                true => {
                    let [ours, theirs] = [new[0].resource()?, new[1].resource()?].map(Some);
                    core.admin
                        .reassign(vec![(name, ours), (with, theirs)])
                        .await
                }
                false => Ok(Closed::default()),
            };
            let [entry, _] = new.map(|entry| core.settle(entry));
            moved?.drained().await;
            Ok(entry)
        })
        .await
    }

    fn is_suspended(&self, name: &str) -> bool {
        (self.admin.stats(name)).is_some_and(|stats| stats.health == Health::Suspended)
    }
}

fn check_swap(one: &Entry, other: &Entry, is_suspended: bool) -> Outcome<()> {
    let (name, with) = (&one.name, &other.name);
    let message = if name == with {
        "a swap takes two resources".to_owned()
    } else if one.definition.text("owner") != other.definition.text("owner") {
        format!("`{name}` and `{with}` have different owners; give them the same `owner` first")
    } else if one.is_serving() != other.is_serving() {
        let (serving, idle) = if one.is_serving() {
            (name, with)
        } else {
            (with, name)
        };
        format!(
            "`{serving}` serves and `{idle}` does not, so its callers would fail; enable `{idle}` first"
        )
    } else if is_suspended && one.type_name() != other.type_name() {
        format!("`{name}` and `{with}` have different types, so waiters cannot move; resume first")
    } else {
        return Ok(());
    };
    Err(Fault::Conflict(message))
}
