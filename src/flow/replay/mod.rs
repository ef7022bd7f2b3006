//! Keeps a replay from writing over newer data.
//!
//! Each record has a [`Stamp`], which its failure entry keeps. The [journal] tells whether the flow
//! or its replay has since written a newer record under the key, and the entry's digests of the
//! [row] whether anybody else has changed it. Only the journal can prove an entry superseded, so
//! any other doubt keeps it in the store.

mod journal;
mod row;
mod stamp;

use std::collections::HashSet;
use std::sync::Arc;

use self::journal::{Journal, Note};
pub(super) use self::row::Seen;
use self::row::{Digests, Keyed};
pub(super) use self::stamp::Stamp;
use super::failure::{Failure, reason};
use super::id::Id;
use super::parcel::Stage;
use super::sink::Sink;
use super::waits::may_pass;
use super::{Flow, Parcel};
use crate::file_lock::FileLock;
use crate::{Broker, Result};

/// What is to become of an entry.
pub(super) enum Verdict {
    Due,
    /// A newer record has set all its columns.
    Superseded,
    /// It stays in the store, for this reason.
    Kept(String),
}

pub(super) struct ReplayGuard<'a> {
    flow: &'a Flow,
    broker: &'a Broker,
    to: &'a Sink,
    journal: Journal,
    began: Stamp,
}

/// One batch's use of the journal. While it has the lock, the flow's other run writes nothing.
#[derive(Default)]
pub(super) struct Turn {
    lock: Option<FileLock>,
    /// Whether the batch has to do with the journal.
    is_taken: bool,
    /// Records that their sender has repeated, and that the flow passes over.
    pub(super) repeats: HashSet<Stamp>,
}

impl<'a> ReplayGuard<'a> {
    /// `None` if no record can overwrite another.
    pub(super) fn new(flow: &'a Flow, broker: &'a Broker, to: &'a Sink) -> Option<Self> {
        to.overwrites().then(|| Self {
            flow,
            broker,
            to,
            journal: Journal::new(flow.data.as_deref(), &flow.name),
            began: Stamp::now(),
        })
    }

    /// Reads the journal's times, before any record is stamped.
    pub(super) async fn open(&mut self) -> Result<()> {
        if self.journal.exists() {
            let _lock = self.journal.lock().await?;
            self.journal.is_empty().await?;
        }
        self.began = Stamp::now();
        Ok(())
    }

    async fn take(&mut self, turn: &mut Turn) -> Result<()> {
        if !turn.is_taken {
            (turn.lock, turn.is_taken) = (self.journal.lock().await?, true);
        }
        Ok(())
    }

    fn keyed<'p>(&self, parcels: impl IntoIterator<Item = &'p Parcel>) -> Vec<(Stamp, Keyed)> {
        let keyed = |parcel: &Parcel| Some((parcel.stamp, Keyed::of(parcel, self.to)?));
        parcels.into_iter().filter_map(keyed).collect()
    }

    /// Comes before a batch is put. The flow notes what it is about to write, since a crash may
    /// hide the commit from it.
    pub(super) async fn begin(&mut self, parcels: &[Parcel]) -> Result<Turn> {
        let mut turn = Turn::default();
        if parcels.is_empty() || !(self.flow.is_replay || self.journal.exists()) {
            return Ok(turn);
        }
        self.take(&mut turn).await?;
        if self.flow.is_replay {
            return Ok(turn);
        }
        if self.journal.is_empty().await? {
            return Ok(Turn::default());
        }
        let keyed = self.keyed(parcels);
        let mut notes = self.journal.read(keys(&keyed)).await?;
        if notes.is_empty() {
            return Ok(Turn::default());
        }
        for note in notes.values_mut() {
            note.unsure = note.unsure.max(note.pending);
        }
        for (stamp, one) in &keyed {
            if let Some(note) = notes.get_mut(&one.key) {
                note.pending = note.pending.max(*stamp);
            }
        }
        self.journal.write(notes).await?;
        Ok(turn)
    }

    /// For a replay that has [begun](Self::begin) its batch.
    pub(super) async fn judge(&mut self, parcels: &[Parcel]) -> Result<Vec<Verdict>> {
        let keyed = Vec::from_iter(parcels.iter().map(|parcel| Keyed::of(parcel, self.to)));
        let keys = keyed.iter().flatten().map(|one| one.key).collect();
        let (notes, none) = (self.journal.read(keys).await?, Note::default());
        let mut verdicts = Vec::new();
        for (parcel, keyed) in parcels.iter().zip(&keyed) {
            let Some(keyed) = keyed else {
                verdicts.push(Verdict::Due);
                continue;
            };
            let note = notes.get(&keyed.key).unwrap_or(&none);
            let is_older = parcel.stamp.is_known() && note.written > parcel.stamp;
            let is_covered = || (keyed.columns().iter()).all(|name| note.columns.contains(name));
            if is_older && self.to.is_table() && is_covered() {
                verdicts.push(Verdict::Superseded);
                continue;
            }
            let doubt = match () {
                () if self.flow.overwrites => None,
                () if is_older => {
                    Some("a newer record may have set some of what it sets".to_owned())
                }
                () => {
                    let row = match keyed.row(self.broker, self.to).await {
                        Err(error) if may_pass(&error) => return Err(error),
                        row => row,
                    };
                    self.doubt(parcel, keyed, note, row)
                }
            };
            verdicts.push(doubt.map_or(Verdict::Due, |cause| {
                Verdict::Kept(format!(
                    "it may overwrite newer data: {cause}; to write it anyway, replay with \
                     `--overwrite`"
                ))
            }));
        }
        Ok(verdicts)
    }

    /// Why the row may be newer than an entry that no known write has followed.
    fn doubt(
        &self,
        parcel: &Parcel,
        keyed: &Keyed,
        note: &Note,
        row: Result<Digests>,
    ) -> Option<String> {
        let stamp = parcel.stamp;
        let is_watched = note.since.is_some_and(|since| since <= stamp);
        let is_as =
            |before: &Digests| (row.as_ref()).is_ok_and(|now| keyed.finds_unchanged(before, now));
        let seen = parcel.seen.as_ref().filter(|seen| seen.key == keyed.key);
        let cause = match (&row, seen) {
            (Ok(row), _) if row.is_empty() => return None,
            _ if stamp.is_known() && note.unsure.max(note.pending) > stamp => {
                "the flow has sent a newer record, which may have been stored"
            }
            // A flow needs no right to read its destination.
            (Err(_), _) if is_watched => return None,
            _ if !self.to.is_table() && self.flow.data.is_none() => return None,
            _ if !self.to.is_table() => "this data folder has no note of the failure",
            (Err(error), _) => return Some(format!("its row cannot be read ({})", reason(error))),
            _ if !stamp.is_known() => "its row exists, and the entry does not say how old it is",
            _ if note.row.as_ref().is_some_and(is_as) => return None,
            (_, None) => "its row exists, and was not looked at when the record failed",
            (_, Some(seen)) if !is_as(&seen.row) => "its row has changed since the record failed",
            _ if is_watched || self.flow.data.is_none() => return None,
            _ => "its row exists, and this data folder has no note of the failure",
        };
        Some(cause.to_owned())
    }

    /// Comes once each of `parcels` is delivered or among `failures`, and before those are stored.
    pub(super) async fn end(
        &mut self,
        mut turn: Turn,
        parcels: &[Parcel],
        failures: &mut [Failure],
    ) -> Result<()> {
        let failed = self.keyed(failures.iter().map(|one| &one.parcel));
        if !turn.is_taken && failed.is_empty() {
            return Ok(());
        }
        self.take(&mut turn).await?;
        let at_table = failures.iter().filter(|one| one.parcel.stage == Stage::To);
        let refused: HashSet<_> = at_table
            .map(|one| (one.parcel.stamp, one.parcel.id))
            .collect();
        let is_delivered = |parcel: &&Parcel| !refused.contains(&(parcel.stamp, parcel.id));
        let delivered = self.keyed(parcels.iter().filter(is_delivered));
        let mut notes = (self
            .journal
            .read([keys(&failed), keys(&delivered)].concat()))
        .await?;
        let (now, is_replay) = (Stamp::now(), self.flow.is_replay);
        for (stamp, one) in &failed {
            let note = notes.entry(one.key).or_default();
            note.refused = now;
            if !is_replay {
                note.since = Some(note.since.map_or(*stamp, |since| since.min(*stamp)));
            }
        }
        for (stamp, one) in &delivered {
            if is_replay {
                // Another entry of this key must not take this write for somebody else's.
                let row = one.row(self.broker, self.to).await;
                notes.entry(one.key).or_default().row = row.ok();
            }
            let Some(note) = notes.get_mut(&one.key) else {
                continue;
            };
            if turn.repeats.contains(stamp) {
                note.unsure = note.unsure.max(*stamp);
            } else if *stamp >= note.written {
                (note.written, note.columns) = (*stamp, one.columns());
                note.row.take_if(|_| !is_replay);
            }
        }
        if !is_replay {
            let first = parcels.iter().map(|one| one.stamp).min().unwrap_or(now);
            for note in notes.values_mut().filter(|note| note.pending >= first) {
                note.pending = Stamp::default();
            }
            for Failure { parcel, .. } in failures {
                let keyed = Keyed::of(parcel, self.to);
                // A row that a newer record has written must not pass for the one before it.
                let is_newest = |one: &Keyed| {
                    notes
                        .get(&one.key)
                        .is_some_and(|note| note.written < parcel.stamp)
                };
                if let Some(keyed) = keyed.filter(is_newest)
                    && let Ok(row) = keyed.row(self.broker, self.to).await
                {
                    parcel.seen = Some(Arc::new(Seen {
                        key: keyed.key,
                        row,
                    }));
                }
            }
        }
        self.journal.write(notes).await
    }

    /// Hears that a replay has been through all the store, whose only entries are now new ones.
    pub(super) async fn replayed(&mut self) -> Result<()> {
        if !self.journal.exists() {
            return Ok(());
        }
        let _lock = self.journal.lock().await?;
        self.journal.forget_before(self.began).await
    }
}

fn keys(keyed: &[(Stamp, Keyed)]) -> Vec<Id> {
    keyed.iter().map(|(_, one)| one.key).collect()
}
