//! Renaming, with or without replacing.

use super::packet::{Field, Op};
use super::remote::Remote;
use crate::adapters::files::{Fault, FilePath, Kind, Store};

const RENAME_OVER: &[u8] = b"posix-rename@openssh.com";

impl Remote {
    async fn plain_rename(&mut self, from: &FilePath, to: &FilePath) -> Result<(), Fault> {
        let (from, to) = (self.full(from), self.full(to));
        let renamed = (self.wire).ask(Op::Rename, &[Field::Text(&from), Field::Text(&to)]);
        self.wire.done(renamed).await
    }

    async fn posix_rename(&mut self, from: &FilePath, to: &FilePath) -> Result<(), Fault> {
        let (from, to) = (self.full(from), self.full(to));
        let fields = [RENAME_OVER, &from, &to].map(Field::Text);
        let renamed = self.wire.ask(Op::Extended, &fields);
        self.wire.done(renamed).await
    }

    /// Asks to rename a file that is not there. A server that would do so misses the file.
    pub(super) async fn may_rename(&mut self, missing: &FilePath) -> Result<bool, Fault> {
        if !self.renames {
            let mut outcome = self.plain_rename(missing, missing).await;
            if is_forbidden(&outcome) && self.wire.offers(RENAME_OVER) {
                outcome = self.posix_rename(missing, missing).await;
            }
            self.renames = !is_forbidden(&outcome);
            self.wire.check()?;
        }
        Ok(self.renames)
    }

    /// What has this name, without following it.
    pub(super) async fn holder(&mut self, path: &FilePath) -> Result<Option<Kind>, Fault> {
        let found = self.wire.ask_about(Op::StatLink, &self.full(path));
        match self.wire.attributes(found).await {
            Err(fault) if fault.is_fatal() => Err(fault),
            found => Ok(found.ok().map(|found| found.stat.kind)),
        }
    }

    /// The protocol's own rename refuses a name that is taken, but some servers' does not.
    pub(super) async fn rename_to_free(
        &mut self,
        from: &FilePath,
        to: &FilePath,
    ) -> Result<(), Fault> {
        if self.holder(to).await.map_err(Fault::not_begun)?.is_some() {
            return Err(Fault::Exists);
        }
        match self.plain_rename(from, to).await {
            Err(Fault::Refused(_)) if matches!(self.holder(to).await, Ok(Some(_))) => {
                Err(Fault::Exists)
            }
            outcome if is_forbidden(&outcome) && self.wire.offers(RENAME_OVER) => {
                self.posix_rename(from, to).await
            }
            outcome => outcome,
        }
    }

    /// Without OpenSSH's extension the old file steps aside, under a name that listings show, so
    /// that a failure at any point loses nothing.
    pub(super) async fn rename_over(
        &mut self,
        from: &FilePath,
        to: &FilePath,
    ) -> Result<(), Fault> {
        if self.wire.offers(RENAME_OVER) {
            return self.posix_rename(from, to).await;
        }
        let refusal = match self.plain_rename(from, to).await {
            Err(refusal @ Fault::Refused(_)) => refusal,
            outcome => return outcome,
        };
        if let None | Some(Kind::Folder) = self.holder(to).await.map_err(Fault::not_begun)? {
            return Err(refusal);
        }
        let aside = to.stamped();
        self.aside = Some((aside.clone(), to.clone()));
        let outcome = match self.plain_rename(to, &aside).await {
            Ok(()) => self.plain_rename(from, to).await,
            failure => failure,
        };
        match (outcome, self.end_swap().await) {
            (Err(fault), Err(_)) => {
                let cause = format!("{fault}; the old file may be {aside} now");
                Err(Fault::Lost(cause))
            }
            (outcome, _) => outcome,
        }
    }

    /// Gives a file that has stepped aside its name back, or removes it if the new one has that.
    pub(super) async fn end_swap(&mut self) -> Result<(), Fault> {
        let Some((aside, name)) = self.aside.clone() else {
            return Ok(());
        };
        let outcome = match self.rename_to_free(&aside, &name).await {
            Err(Fault::Exists) => self.remove(&aside).await,
            outcome => outcome,
        };
        self.aside = None;
        match outcome {
            Err(Fault::Missing) => Ok(()),
            outcome => outcome,
        }
    }
}

/// Whether the reply was "permission denied" or "unsupported".
fn is_forbidden(outcome: &Result<(), Fault>) -> bool {
    matches!(outcome, Err(Fault::Refused(error)) if matches!(error.code(), Some("3" | "8")))
}
