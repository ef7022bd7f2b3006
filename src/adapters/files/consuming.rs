//! Deleting or moving the files that a scope has read.

use super::aside::{Aside, LONGEST_NAME};
use super::rules::{After, Reader, Reading};
use super::session::Unsettled;
use super::settling::names;
use super::{Fault, FilePath, Session, Stat, Store};
use crate::{Cause, Error, ErrorKind, Result};

/// A file to consume.
pub(super) struct Taken {
    /// As the get named it.
    pub(super) path: FilePath,
    /// Where its bytes are, which differs for an entry that [stands for](Aside::is_moved) a file.
    pub(super) file: FilePath,
    /// As it was when it was read.
    pub(super) stat: Stat,
    pub(super) reading: Reading,
}

impl<S: Store> Session<S> {
    /// Consumes every file that it can, so that one which fails does not bring the others back.
    pub(super) async fn acknowledge(&mut self) -> Result<()> {
        let Unsettled { put, read } = self.scope.take().unwrap_or_default();
        let (mut consumed, mut left, mut failure) = (0, Vec::new(), None);
        let mut to_tidy = Vec::new();
        let mut read = read.iter().filter(|taken| !put.contains(&taken.path));
        while let Some(taken) = read.next() {
            let (path, reading) = (&taken.path, &taken.reading);
            let fault = match self.consume(taken).await {
                Ok(done) => {
                    consumed += usize::from(done);
                    let is_aside = reading.after == After::Delete && !reading.linger.is_zero();
                    if done && is_aside && reading.reader == Reader::PLAIN {
                        to_tidy.push(path.parent());
                    }
                    continue;
                }
                Err(fault) => fault,
            };
            let doing = match &reading.after {
                After::Move(folder) => format!("move {path} to {folder}"),
                _ => format!("delete {path}"),
            };
            left.push(path);
            if fault.is_fatal() {
                left.extend(read.by_ref().map(|taken| &taken.path));
                to_tidy.clear();
                failure = None;
            }
            failure.get_or_insert_with(|| fault.decisive(&doing));
        }
        to_tidy.dedup();
        for folder in to_tidy {
            match self.commits_to_sweep.checked_sub(1) {
                Some(fewer) => self.commits_to_sweep = fewer,
                // The files are consumed, whatever becomes of this.
                None => drop(self.tidy(&folder, None).await),
            }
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
    /// read, so it stays. A flow is told, since it must remember what it has of that file.
    async fn consume(&mut self, taken: &Taken) -> Result<bool, Fault> {
        let (path, reading) = (&taken.path, &taken.reading);
        match self.store.stat(&taken.file).await {
            Ok(now) if now == taken.stat => {}
            Ok(_) if reading.reader != Reader::PLAIN => {
                return Err(deferred("it has changed since it was read"));
            }
            Ok(_) | Err(Fault::Missing) => return Ok(false),
            Err(fault) => return Err(fault.not_begun()),
        }
        let watch = |name: &str| {
            Aside::new(name, &taken.stat, reading.reader, reading.linger)
                .filter(|_| !reading.linger.is_zero())
        };
        let outcome = match (Aside::at(path), &reading.after) {
            (Some(before), _) => match watch(&before.name) {
                Some(mut aside) => {
                    aside.is_moved = before.is_moved;
                    let renewed = aside.path(&path.parent().parent());
                    self.store.rename(path, &renewed, true).await
                }
                None => self.store.remove(path).await,
            },
            (None, After::Delete) => match watch(path.marked("", LONGEST_NAME).name()) {
                Some(aside) => (self.set_aside(Some(path), &aside.path(&path.parent()))).await,
                None => self.store.remove(path).await,
            },
            (None, After::Move(folder)) if *folder != path.parent() => {
                // A moved file keeps what is added to it, so only a flow has more to do.
                let watch = watch("").filter(|_| reading.reader != Reader::PLAIN);
                self.shelve(path, folder, watch).await
            }
            _ => return Ok(false),
        };
        match outcome {
            Err(Fault::Missing) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn shelve(
        &mut self,
        path: &FilePath,
        folder: &FilePath,
        watch: Option<Aside>,
    ) -> Result<(), Fault> {
        let to = folder.join(path.name());
        let Some(mut aside) = watch else {
            return match self.move_to(path, &to).await {
                Err(Fault::Exists) => self.move_to(path, &to.stamped()).await,
                outcome => outcome,
            };
        };
        // The entry comes first, so that no crash leaves a moved file unwatched. It must therefore
        // not name an earlier file.
        let mut free = to.marked("", LONGEST_NAME);
        if self.look(&free).await?.is_some() {
            free = to.stamped_within(LONGEST_NAME);
        }
        (aside.is_moved, aside.name) = (true, free.name().to_owned());
        let entry = aside.path(&path.parent());
        (self.set_aside(None, &entry).await).map_err(Fault::not_begun)?;
        let outcome = self.move_to(path, &free).await;
        if outcome.as_ref().is_err_and(|fault| !fault.is_fatal()) {
            let _ = self.store.remove(&entry).await;
        }
        outcome
    }

    async fn move_to(&mut self, path: &FilePath, to: &FilePath) -> Result<(), Fault> {
        match self.store.rename(path, to, false).await {
            Err(Fault::Missing | Fault::Refused(_)) => {
                self.make_folders(&to.parent()).await?;
                self.store.rename(path, to, false).await
            }
            outcome => outcome,
        }
    }
}

/// The refusal of a file that somebody is writing.
pub(super) fn deferred(cause: &str) -> Fault {
    Fault::Refused(Error::new(ErrorKind::Request, cause).with_cause(Cause::Deferred))
}
