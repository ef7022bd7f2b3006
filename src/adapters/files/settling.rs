//! Giving temporary files their names or removing them.

use super::session::{TAKEN, Unsettled};
use super::{Fault, FilePath, Session, Store};
use crate::{Error, ErrorKind, Result};

impl<S: Store> Session<S> {
    pub(super) fn begin(&mut self) {
        self.scope = Some(Unsettled::default());
    }

    /// Renames the files in the order of their puts, up to the first that fails.
    pub(super) async fn commit(&mut self) -> Result<()> {
        let mut landed = Vec::new();
        while let Some(file) = self.staged.front() {
            let (from, to) = (file.temporary.clone(), file.destination.clone());
            let other = file.other.clone();
            let outcome = match file.whole {
                true => self.store.rename(&from, &to, file.replace).await,
                false => self.discard(&from).await,
            };
            let outcome = match (outcome, other) {
                (Err(Fault::Exists), Some((other, size))) => {
                    self.keep_beside(&from, &other, size).await
                }
                (outcome, _) => outcome,
            };
            if let Err(fault) = outcome {
                return Err(self.give_up(fault, &to, &landed).await);
            }
            let file = self.staged.pop_front().filter(|file| file.whole);
            landed.extend(file.map(|file| file.destination));
        }
        Ok(())
    }

    /// `other` is made of the file's digest, so a file that has it is this one, or a part of it.
    async fn keep_beside(
        &mut self,
        from: &FilePath,
        other: &FilePath,
        size: u64,
    ) -> Result<(), Fault> {
        match self.look(other).await? {
            Some(found) if found.size == Some(size) => self.discard(from).await,
            _ => self.store.rename(from, other, true).await,
        }
    }

    async fn give_up(&mut self, fault: Fault, at: &FilePath, landed: &[FilePath]) -> Error {
        let rest = self.staged.iter().skip(1).filter(|file| file.whole);
        let untried = names(rest.map(|file| &file.destination));
        if !fault.is_fatal() {
            // What stays is the reset's to remove.
            let _ = self.discard_all().await;
        }
        let fault = match fault {
            Fault::Exists => Fault::refused(TAKEN),
            Fault::Missing => Fault::refused("its temporary file is gone"),
            fault => fault,
        };
        let error = self.with_leftovers(fault.decisive(&format!("write {at}")));
        if landed.is_empty() {
            return error;
        }
        let landed = names(landed.iter());
        let message = format!("{error}; written before that: {landed}; not tried: {untried}");
        Error::new(ErrorKind::OutcomeUnknown, message).caused_by(error)
    }

    /// Ends the scope, and removes every temporary file. A reset and a disconnect call it too.
    pub(crate) async fn roll_back(&mut self) -> Result<()> {
        self.scope = None;
        let outcome = self.discard_all().await;
        self.leftovers.clear();
        outcome.map_err(|fault| fault.harmless("remove a temporary file"))
    }

    async fn discard_all(&mut self) -> Result<(), Fault> {
        while let Some(file) = self.staged.front() {
            self.discard(&file.temporary.clone()).await?;
            self.staged.pop_front();
        }
        Ok(())
    }

    /// Fails only with the link. A refusal may mean that the file was never made, and asking again
    /// would not help with any other.
    pub(super) async fn discard(&mut self, temporary: &FilePath) -> Result<(), Fault> {
        match self.store.remove(temporary).await {
            Err(fault) if fault.is_fatal() => Err(fault.not_begun()),
            Err(Fault::Refused(cause)) => {
                if self.look(temporary).await?.is_some() {
                    tollgate_actors::log!(warn, %temporary, %cause, "a temporary file was not removed");
                    self.leftovers.push(temporary.clone());
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Names the temporary files that could not be removed.
    pub(super) fn with_leftovers(&mut self, error: Error) -> Error {
        match &std::mem::take(&mut self.leftovers)[..] {
            [] => error,
            left => {
                let left = names(left.iter());
                let reason = format!(
                    "{}; left behind, and safe to delete: {left}",
                    error.reason()
                );
                error.with_reason(reason)
            }
        }
    }
}

pub(super) fn names<'a>(paths: impl Iterator<Item = &'a FilePath>) -> String {
    let names: Vec<_> = paths.map(FilePath::to_string).collect();
    match names.is_empty() {
        true => "none".to_owned(),
        false => names.join(", "),
    }
}
