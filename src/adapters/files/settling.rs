//! Giving temporary files their names or removing them, and consuming what was read.

use super::rules::After;
use super::session::{TAKEN, Unsettled};
use super::{Fault, FilePath, Session, Stat, Store};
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
            let outcome = match file.whole {
                true => self.store.rename(&from, &to, file.replace).await,
                false => self.discard(&from).await,
            };
            if let Err(fault) = outcome {
                return Err(self.give_up(fault, &to, &landed).await);
            }
            let file = self.staged.pop_front().filter(|file| file.whole);
            landed.extend(file.map(|file| file.destination));
        }
        Ok(())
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
        let error = fault.decisive(&format!("write {at}"));
        if landed.is_empty() {
            return error;
        }
        let landed = names(landed.iter());
        let message = format!("{error}; written before that: {landed}; not tried: {untried}");
        Error::new(ErrorKind::OutcomeUnknown, message).caused_by(error)
    }

    /// Consumes every file that it can, so that one which fails does not bring the others back.
    pub(super) async fn acknowledge(&mut self) -> Result<()> {
        let Unsettled { put, read } = self.scope.take().unwrap_or_default();
        let (mut consumed, mut left, mut failure) = (0, Vec::new(), None);
        let mut read = read.iter().filter(|(path, ..)| !put.contains(path));
        while let Some((path, stat, after)) = read.next() {
            let fault = match self.consume(path, stat, after).await {
                Ok(done) => {
                    consumed += usize::from(done);
                    continue;
                }
                Err(fault) => fault,
            };
            let doing = match after {
                After::Move(folder) => format!("move {path} to {folder}"),
                _ => format!("delete {path}"),
            };
            left.push(path);
            if fault.is_fatal() {
                left.extend(read.by_ref().map(|(path, ..)| path));
                failure = None;
            }
            failure.get_or_insert_with(|| fault.decisive(&doing));
        }
        match failure {
            None => Ok(()),
            Some(error) if consumed == 0 => Err(error),
            Some(error) => {
                let left = names(left.into_iter());
                let message = format!("{error}; the files read are consumed, except {left}");
                Err(Error::new(ErrorKind::OutcomeUnknown, message).caused_by(error))
            }
        }
    }

    /// Says whether there was anything to do. A file that has changed holds data that nobody has
    /// read, so it stays.
    async fn consume(&mut self, path: &FilePath, was: &Stat, after: &After) -> Result<bool, Fault> {
        match self.store.stat(path).await {
            Ok(now) if now == *was => {}
            Ok(_) | Err(Fault::Missing) => return Ok(false),
            Err(fault) => return Err(fault.not_begun()),
        }
        let outcome = match after {
            After::Delete => self.store.remove(path).await,
            After::Move(folder) if *folder != path.parent() => self.shelve(path, folder).await,
            _ => return Ok(false),
        };
        match outcome {
            Err(Fault::Missing) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn shelve(&mut self, path: &FilePath, folder: &FilePath) -> Result<(), Fault> {
        let to = folder.join(path.name());
        let mut outcome = self.store.rename(path, &to, false).await;
        if let Err(Fault::Missing | Fault::Refused(_)) = outcome {
            self.make_folders(folder).await?;
            outcome = self.store.rename(path, &to, false).await;
        }
        match outcome {
            Err(Fault::Exists) => self.store.rename(path, &to.stamped(), false).await,
            outcome => outcome,
        }
    }

    /// Ends the scope, and removes every temporary file. A reset and a disconnect call it too.
    pub(crate) async fn roll_back(&mut self) -> Result<()> {
        self.scope = None;
        let outcome = self.discard_all().await;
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
                tollgate_actors::log!(debug, %temporary, %cause, "a temporary file was not removed");
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

fn names<'a>(paths: impl Iterator<Item = &'a FilePath>) -> String {
    let names: Vec<_> = paths.map(FilePath::to_string).collect();
    match names.is_empty() {
        true => "none".to_owned(),
        false => names.join(", "),
    }
}
