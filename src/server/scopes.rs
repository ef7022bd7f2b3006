//! The scopes that are open through the API.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::caller::Caller;
use super::problem::{Answer, Problem};
use super::redactor::Redactor;
use super::reply::OnReplyEnd;
use crate::registry::core::Principal;
use crate::registry::store::key::random;
use crate::{Error, ErrorKind, Outcome, Scope};

const MOST_SCOPES: usize = 2000;
const MOST_OF_A_USER: usize = 200;
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Scopes(Mutex<HashMap<String, Slot>>);

struct Slot {
    /// Has a drain wait for this scope.
    opener: Caller,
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
            let _slot = self.scopes.slots().remove(&self.id);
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
}

impl OnReplyEnd for ScopeGuard {
    /// Leaves the scope open for the next call.
    fn done(self) {
        let Self {
            held,
            mut registration,
        } = self;
        registration.keep = true;
        if let Some(slot) = registration.scopes.slots().get_mut(&registration.id) {
            slot.expires = slot.end_of_life.min(Instant::now() + slot.idle_timeout);
            slot.held = Some(held);
        }
    }
}

impl Scopes {
    fn slots(&self) -> MutexGuard<'_, HashMap<String, Slot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn count(&self) -> usize {
        self.slots().len()
    }

    pub(super) fn open(
        self: &Arc<Self>,
        opener: Caller,
        scope: Scope,
        idle_timeout: Duration,
    ) -> Answer<ScopeGuard> {
        let id = random::<18>().map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
        let (id, now, mut slots) = (
            BASE64_URL_SAFE_NO_PAD.encode(id),
            Instant::now(),
            self.slots(),
        );
        let own = slots
            .values()
            .filter(|slot| slot.opener.actor.user == opener.actor.user);
        let is_at_own_limit = !opener.actor.admin && own.count() >= MOST_OF_A_USER;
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
        tokio::spawn(
            timer
                .clone()
                .run_until_cancelled_owned(expire(Arc::downgrade(self), id.clone())),
        );
        let slot = Slot {
            opener,
            held: None,
            idle_timeout,
            expires: now + idle_timeout,
            end_of_life: now + LONGEST_LIFE,
            _timer: timer.drop_guard(),
        };
        slots.insert(id.clone(), slot);
        let (redactor, outcomes) = Default::default();
        Ok(self.turn(
            id,
            OpenScope {
                scope,
                redactor,
                outcomes,
            },
        ))
    }

    /// Not even an admin can use another user's scope.
    pub(super) fn take(self: &Arc<Self>, actor: &Principal, id: String) -> Answer<ScopeGuard> {
        let mut slots = self.slots();
        let slot = slots
            .get_mut(&id)
            .filter(|slot| slot.opener.actor.user == actor.user);
        let unknown = "you have no such scope: it has ended, or it has expired and was rolled back";
        let held = slot.ok_or_else(|| Problem::not_found(unknown))?.held.take();
        let Some(held) = held else {
            // The call under way then finds no place to leave the scope in, which rolls it back.
            slots.remove(&id);
            let detail = "a scope takes one call at a time; this one is rolled back when the call under way ends";
            return Err(Problem::conflict(detail).unsafe_to_retry());
        };
        Ok(self.turn(id, held))
    }

    fn turn(self: &Arc<Self>, id: String, held: OpenScope) -> ScopeGuard {
        let (scopes, keep) = (self.clone(), false);
        ScopeGuard {
            held,
            registration: Registration { scopes, id, keep },
        }
    }

    pub(super) fn end_all(&self) {
        let _all = std::mem::take(&mut *self.slots());
    }
}

async fn expire(scopes: Weak<Scopes>, id: String) -> Option<()> {
    loop {
        let due = {
            let (scopes, now) = (scopes.upgrade()?, Instant::now());
            let mut slots = scopes.slots();
            match slots.get(&id)? {
                slot if slot.held.is_none() => now + slot.idle_timeout,
                slot if slot.expires > now => slot.expires,
                _ => {
                    let slot = slots.remove(&id)?;
                    drop(slots);
                    tollgate_actors::log!(
                        warn,
                        user = &*slot.opener.actor.user,
                        "a scope expired; rolling back"
                    );
                    return None;
                }
            }
        };
        sleep_until(due).await;
    }
}
