//! The scopes that are open through the API.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::caller::Caller;
use super::holders::{Holding, Kind};
use super::problem::{Answer, Problem};
use super::redactor::Redactor;
use super::tokens::random_text;
use crate::registry::core::Principal;
use crate::{Outcome, Scope};

const MOST_SCOPES: usize = 2000;
const MOST_OF_A_USER: usize = 200;
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Scopes(Mutex<HashMap<String, Slot>>);

struct Slot {
    user: Arc<str>,
    /// Has a drain wait for this scope.
    _work: TaskTrackerToken,
    /// `None` while a call has it.
    held: Option<OpenScope>,
    idle_timeout: Duration,
    expires: Instant,
    end_of_life: Instant,
    /// Ends the task that waits for `expires`.
    _timer: DropGuard,
}

pub(super) struct OpenScope {
    pub(super) scope: Scope,
    pub(super) holding: Holding,
    /// Over every resource that it has used.
    pub(super) redactor: Redactor,
    /// What a rollback would leave of its work on each.
    pub(super) outcomes: BTreeMap<String, Outcome>,
}

/// One call's use of a scope. Dropping it rolls the scope back and forgets it.
pub(super) struct ScopeGuard {
    pub(super) held: OpenScope,
    registration: Registration,
}

struct Registration {
    scopes: Arc<Scopes>,
    id: String,
    keep: bool,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !self.keep {
            let _slot = self.scopes.0.lock().remove(&self.id);
        }
    }
}

impl ScopeGuard {
    pub(super) fn id(&self) -> &str {
        &self.registration.id
    }

    /// Forgets the scope, and gives it for its last call.
    pub(super) fn end(self) -> OpenScope {
        self.held
    }

    /// Leaves the scope open for the next call.
    pub(super) fn done(self) {
        let mut registration = self.registration;
        registration.keep = true;
        self.held.holding.has_streamed();
        if let Some(slot) = registration.scopes.0.lock().get_mut(&registration.id) {
            slot.expires = slot.end_of_life.min(Instant::now() + slot.idle_timeout);
            slot.held = Some(self.held);
        }
    }
}

/// The process that has the scope of this id. During an upgrade there are two.
pub(super) fn process_of(id: &str) -> Option<u32> {
    id.split_once('.')?.0.parse().ok()
}

impl Scopes {
    pub(super) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(super) fn open(
        self: &Arc<Self>,
        opener: &Caller,
        scope: Scope,
        idle_timeout: Duration,
    ) -> Answer<ScopeGuard> {
        let id = format!("{}.{}", std::process::id(), random_text::<18>()?);
        let holding = opener.app.holders.begin(&opener.who.user, Kind::Scope);
        let (now, mut slots) = (Instant::now(), self.0.lock());
        let own = slots.values().filter(|slot| slot.user == opener.who.user);
        let is_at_own_limit = !opener.who.admin && own.count() >= MOST_OF_A_USER;
        if is_at_own_limit || slots.len() >= MOST_SCOPES {
            let detail = format!(
                "a user may have {MOST_OF_A_USER} scopes open, and all together {MOST_SCOPES}"
            );
            return Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "overloaded",
                detail,
            ));
        }
        let timer = CancellationToken::new();
        let expiry = expire_or_end(Arc::downgrade(self), id.clone(), holding.ended.clone());
        tokio::spawn(timer.clone().run_until_cancelled_owned(expiry));
        let slot = Slot {
            user: opener.who.user.clone(),
            _work: opener.work.clone(),
            held: None,
            idle_timeout,
            expires: now + idle_timeout,
            end_of_life: now + LONGEST_LIFE,
            _timer: timer.drop_guard(),
        };
        slots.insert(id.clone(), slot);
        let (redactor, outcomes) = Default::default();
        let held = OpenScope {
            scope,
            holding,
            redactor,
            outcomes,
        };
        Ok(self.guard(id, held))
    }

    /// Not even an admin can use another user's scope.
    pub(super) fn take(self: &Arc<Self>, who: &Principal, id: String) -> Answer<ScopeGuard> {
        let mut slots = self.0.lock();
        let slot = slots.get_mut(&id).filter(|slot| slot.user == who.user);
        let unknown = "you have no such scope: it has ended, or it has expired or been ended and was rolled back";
        let held = slot.ok_or_else(|| Problem::not_found(unknown))?.held.take();
        let Some(held) = held else {
            // The call under way then finds no place to leave the scope in, which rolls it back.
            slots.remove(&id);
            let detail = "a scope takes one call at a time; this one is rolled back when the call under way ends";
            return Err(Problem::conflict(detail).unsafe_to_retry());
        };
        Ok(self.guard(id, held))
    }

    fn guard(self: &Arc<Self>, id: String, held: OpenScope) -> ScopeGuard {
        let (scopes, keep) = (self.clone(), false);
        ScopeGuard {
            held,
            registration: Registration { scopes, id, keep },
        }
    }

    pub(super) fn end_all(&self) {
        let _all = std::mem::take(&mut *self.0.lock());
    }
}

async fn expire_or_end(scopes: Weak<Scopes>, id: String, ended: CancellationToken) -> Option<()> {
    ended.run_until_cancelled(expire(&scopes, &id)).await;
    let _slot = scopes.upgrade()?.0.lock().remove(&id);
    None
}

async fn expire(scopes: &Weak<Scopes>, id: &str) -> Option<()> {
    loop {
        let due = {
            let (scopes, now) = (scopes.upgrade()?, Instant::now());
            let mut slots = scopes.0.lock();
            match slots.get(id)? {
                slot if slot.held.is_none() => now + slot.idle_timeout,
                slot if slot.expires > now => slot.expires,
                _ => {
                    let slot = slots.remove(id)?;
                    drop(slots);
                    tollgate_actors::log!(
                        warn,
                        user = &*slot.user,
                        "a scope expired; rolling back"
                    );
                    return None;
                }
            }
        };
        sleep_until(due).await;
    }
}
