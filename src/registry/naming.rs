//! Giving resources other names.

use tollgate_actors::internal::Closed;

use super::core::{Fault, Outcome};
use super::entry::Entry;
use super::session::{Changed, Session};
use crate::Health;

impl Session {
    pub(crate) async fn rename(self, name: &str, to: &str) -> Changed {
        let (name, to) = (self.changeable(name)?.name.clone(), to.to_owned());
        self.core.check_vacant(&to)?;
        self.in_turn(vec![name.clone(), to.clone()], async move |this| {
            let old = this.changeable(&name)?;
            this.core.check_vacant(&to)?;
            let new = Entry {
                name: to.clone(),
                ..Entry::clone(&old)
            };
            let note = this.note("rename", &name).keys([&to]);
            this.core
                .store
                .rename(note, name.clone(), to.clone(), new.definition.clone())
                .await?;
            let mut closed = Closed::default();
            if old.is_serving() {
                let was_suspended = this.is_suspended(&name);
                let names = vec![(&*name, None), (&*to, Some(new.resource()?))];
                closed = this.core.admin.reassign(names).await?;
                if was_suspended {
                    this.core.broker().suspend(&to).await?;
                }
            }
            let entry = this.core.settle(new);
            this.core.forget(&name);
            closed.drained().await;
            Ok(entry)
        })
        .await
    }

    /// Whom each is shared with stays with the name, so that no caller loses its way.
    pub(crate) async fn swap(self, name: &str, with: &str) -> Changed {
        let (one, other) = (self.changeable(name)?, self.changeable(with)?);
        let names = [one.name.clone(), other.name.clone()];
        self.in_turn(names.to_vec(), async move |this| {
            let [name, with] = &names;
            let (one, other) = (this.changeable(name)?, this.changeable(with)?);
            let is_suspended = this.is_suspended(name) || this.is_suspended(with);
            check_swap(&one, &other, is_suspended)?;
            let renamed = |from: &Entry, to: &Entry| {
                let mut definition = from.definition.clone();
                definition.0.remove("shared_with");
                if let Some(users) = to.definition.0.get("shared_with") {
                    definition = definition.set("shared_with", users);
                }
                let entry = this
                    .core
                    .compile(&to.name, definition, from.origin, Some(from))?;
                Outcome::Ok(Entry {
                    phase: from.phase.clone(),
                    ..entry
                })
            };
            let new = [renamed(&other, &one)?, renamed(&one, &other)?];
            let note = this.note("swap", name).keys([with]);
            let rows = new.iter().map(Entry::row).collect();
            this.core.store.save(note, rows).await?;
            let moved = match one.is_serving() {
                true => {
                    let [ours, theirs] = [new[0].resource()?, new[1].resource()?].map(Some);
                    let names = vec![(&**name, ours), (with, theirs)];
                    this.core.admin.reassign(names).await
                }
                false => Ok(Closed::default()),
            };
            let [entry, _] = new.map(|entry| this.core.settle(entry));
            moved?.drained().await;
            Ok(entry)
        })
        .await
    }

    fn is_suspended(&self, name: &str) -> bool {
        (self.core.stats(name)).is_some_and(|stats| stats.health == Health::Suspended)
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
