//! One transaction at the destination: a group of parcels, and the note that they are delivered.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Delivered, Delivery};
use crate::flow::id::Id;
use crate::flow::once::{ExactlyOnce, Found, Part};
use crate::flow::waits::{Halt, may_pass};
use crate::flow::worker::Worker;
use crate::flow::{Parcel, Step, about};
use crate::{Error, ErrorKind, Result};

pub(super) enum Sent {
    Committed,
    /// The group may be at fault.
    Failed(Error),
    /// The batch ends here.
    Not(Delivered),
}

impl<S: Step> Delivery<'_, '_, S> {
    /// `is_whole` says that nothing else of the batch is still to be delivered or stored.
    pub(super) async fn send(&mut self, group: &[Parcel], is_whole: bool) -> Result<Sent, Halt> {
        let mut doubt = None;
        loop {
            let error = match self.try_to_send(group, is_whole, &mut doubt).await {
                // It is settled at once, while the group is still the same.
                Ok(Sent::Failed(_)) if doubt.is_some() => continue,
                Ok(sent) => return Ok(sent),
                Err(error) => about("cannot note what is delivered", error),
            };
            if !may_pass(&error) {
                // The resource may lead to another database by now.
                if std::mem::replace(&mut self.worker.has_lost_notes, true) {
                    return Err(error.into());
                }
                self.worker.source.give_back().await;
                self.worker.decide().await?;
                return Ok(Sent::Not(Delivered::Interrupted));
            }
            let Worker {
                source,
                waits,
                broker,
                plan,
                ..
            } = self.worker;
            source.loosen().await;
            if waits.until_up(broker, &plan.to.end.resource).await? {
                waits.back_off(error).await?;
            }
        }
    }

    /// `doubt` is the error of a commit that may have taken effect; with one, this only finds out.
    /// An error is of the note, and so no record's fault.
    async fn try_to_send(
        &mut self,
        group: &[Parcel],
        is_whole: bool,
        doubt: &mut Option<Error>,
    ) -> Result<Sent> {
        let mut scope = self.scope();
        let mut due = Cow::Borrowed(group);
        let Worker {
            once, source, plan, ..
        } = self.worker;
        if let Some(once) = once {
            let found = once.begin(&mut scope, &mut **source).await?;
            due = undelivered(group, once);
            let sent = match (found, doubt.take()) {
                (Found::Overtaken, _) => Some(Sent::Not(Delivered::Interrupted)),
                (Found::Due, None) => None,
                (Found::Due, Some(error)) if !due.is_empty() => Some(Sent::Failed(error)),
                (Found::Due | Found::Delivered, _) => {
                    self.counts.delivered += group.len() as u64;
                    Some(Sent::Committed)
                }
            };
            if let Some(sent) = sent {
                let _ = scope.rollback().await;
                return Ok(sent);
            }
            let ids = Vec::from_iter(due.iter().map(|parcel| parcel.id));
            let part = if is_whole { Part::Whole } else { Part::Some };
            once.note(&mut scope, &mut **source, part(&ids)).await?;
        }
        let put = plan.to.put(&mut scope, &due).await;
        let is_noted = put.is_ok() && once.is_some();
        match self.commit(scope, group, put).await {
            Ok(true) => {}
            Ok(false) => return Ok(Sent::Not(Delivered::RolledBack)),
            Err(error) => {
                *doubt =
                    (is_noted && error.kind() == ErrorKind::OutcomeUnknown).then(|| error.clone());
                return Ok(Sent::Failed(error));
            }
        }
        let repeats = (group.len() - due.len()) as u64;
        self.counts.delivered -= repeats;
        self.counts.dropped += repeats;
        let Worker {
            once,
            source,
            has_lost_notes,
            ..
        } = self.worker;
        *has_lost_notes = false;
        if let Some(once) = once {
            once.committed(source.checkpoint())?;
        }
        Ok(Sent::Committed)
    }

    /// Gives the failures the ids of their entries, and leaves out those that are stored already.
    /// Gives the ids of their records.
    pub(super) fn identify_failures(&mut self) -> Vec<Id> {
        let ids = self.failures.iter().map(|one| one.parcel.id).collect();
        if let Some(once) = &self.worker.once {
            self.failures.retain_mut(|one| {
                let id = once.entry_id(one.parcel.id);
                id.map(|id| one.parcel.id = id).is_some()
            });
        }
        ids
    }

    /// Gives false if another run has gone on. Where the note fails, the acknowledgement serves.
    pub(super) async fn settle_failures(&mut self, ids: &[Id]) -> bool {
        let scope = self.scope();
        let Some(once) = &mut self.worker.once else {
            return true;
        };
        let found = once.settle_failures(scope, &mut *self.worker.source, ids);
        !matches!(found.await, Ok(Found::Overtaken))
    }
}

/// Those that are not delivered yet, and of those with one id the first.
fn undelivered<'a>(group: &'a [Parcel], once: &ExactlyOnce) -> Cow<'a, [Parcel]> {
    if !once.may_see_repeats() {
        return Cow::Borrowed(group);
    }
    let mut seen = HashSet::with_capacity(group.len());
    let is_due = |parcel: &&Parcel| !once.has(parcel.id) && seen.insert(parcel.id);
    group.iter().filter(is_due).cloned().collect()
}
