//! The registry as one principal may change it.

use std::sync::Arc;

use super::core::{Core, Fault, MOST_RESOURCES, Outcome, Principal};
use super::entry::{Access, Entry, Origin};
use super::store::AuditEntry;
use crate::{Error, ErrorKind};

const MOST_OF_A_USER: usize = 100;

/// A resource as a change has left it.
pub(crate) type Changed = Outcome<Arc<Entry>>;

pub(crate) struct Session {
    pub(crate) core: Arc<Core>,
    pub(crate) who: Principal,
}

/// Runs a change in a task of its own, so that a caller who goes away does not leave the store
/// changed and the memory not.
pub(crate) async fn to_its_end<T: Send + 'static>(
    change: impl Future<Output = Outcome<T>> + Send + 'static,
) -> Outcome<T> {
    let lost = |_| Error::new(ErrorKind::Internal, "the change was cut short");
    tokio::spawn(change).await.map_err(lost)?
}

impl Session {
    pub(crate) fn managed(&self, name: &str) -> Outcome<Arc<Entry>> {
        match self.core.visible(&self.who, name)? {
            (entry, Access::Manage) => Ok(entry),
            (_, Access::Use) => Err(Fault::Forbidden(format!(
                "`{name}` is shared with you, and only its owner or an admin manages it"
            ))),
        }
    }

    pub(super) fn changeable(&self, name: &str) -> Outcome<Arc<Entry>> {
        let entry = self.managed(name)?;
        match entry.origin {
            Origin::Store => Ok(entry),
            Origin::File => Err(Fault::Conflict(format!(
                "`{name}` comes from the settings file; change it there, and reload"
            ))),
        }
    }

    pub(super) fn check_room(&self, more: usize) -> Outcome<()> {
        let (all, who) = (self.core.entries.read(), &self.who);
        let own = || all.values().filter(|one| one.is_owned_by(who)).count();
        let refuse = |who, most| Err(Fault::Conflict(format!("{who} at most {most} resources")));
        match () {
            () if all.len() + more > MOST_RESOURCES => refuse("a registry holds", MOST_RESOURCES),
            () if !who.admin && own() + more > MOST_OF_A_USER => {
                refuse("a user owns", MOST_OF_A_USER)
            }
            () => Ok(()),
        }
    }

    pub(super) fn note(&self, action: &'static str, subject: &str) -> AuditEntry {
        AuditEntry::new(&self.who, action, subject)
    }

    /// Runs a change [to its end](to_its_end), in its names' turn.
    pub(super) async fn in_turn<T: Send + 'static, F: Future<Output = Outcome<T>> + Send>(
        self,
        names: Vec<String>,
        change: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Outcome<T> {
        to_its_end(async move {
            let _turns = self.core.turns_to_change(names).await;
            self.core.check_open()?;
            change(self).await
        })
        .await
    }
}
