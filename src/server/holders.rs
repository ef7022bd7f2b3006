//! The calls under way and the open scopes: who has each, ending one, and a user's share of a pool.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::problem::{Answer, Problem};
use crate::registry::core::Core;
use crate::registry::entry::Entry;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = HolderKind)]
pub(super) enum Kind {
    Get,
    Put,
    Scope,
    /// A client of the PostgreSQL listener, while it has a connection or waits for one.
    Session,
}

pub(super) struct Holders(Mutex<State>);

/// So that an id from before a restart or an upgrade ends nobody.
impl Default for Holders {
    fn default() -> Self {
        Self(Mutex::new(State {
            next_id: fastrand::u64(..1_000_000_000),
            ..State::default()
        }))
    }
}

#[derive(Default)]
struct State {
    next_id: u64,
    all: HashMap<u64, Holder>,
    /// By a resource's id and a user, while that user holds or awaits a part of a capped resource.
    shares: HashMap<(u64, Arc<str>), Share>,
}

#[derive(Clone)]
pub(super) struct Holder {
    pub(super) user: Arc<str>,
    pub(super) kind: Kind,
    pub(super) since: Instant,
    /// The ids of those that it has used.
    pub(super) resources: Vec<u64>,
    ended: CancellationToken,
    /// Closes the client's connection, while a reply streams on it.
    hang_up: Option<CancellationToken>,
}

struct Share {
    held: u64,
    queue: Arc<Queue>,
}

#[derive(Default)]
struct Queue {
    /// Its holder is the next to be let in.
    first: tokio::sync::Mutex<()>,
    freed: Notify,
}

/// A holder's entry, until it is dropped.
pub(super) struct Holding {
    holders: Arc<Holders>,
    id: u64,
    user: Arc<str>,
    pub(super) ended: CancellationToken,
}

impl Holders {
    pub(super) fn begin(self: &Arc<Self>, user: &Arc<str>, kind: Kind) -> Holding {
        let (ended, user) = (CancellationToken::new(), user.clone());
        let holder = Holder {
            user: user.clone(),
            kind,
            since: Instant::now(),
            resources: Vec::new(),
            ended: ended.clone(),
            hang_up: None,
        };
        let mut state = self.0.lock();
        state.next_id += 1;
        let id = state.next_id;
        state.all.insert(id, holder);
        Holding {
            holders: self.clone(),
            id,
            user,
            ended,
        }
    }

    /// With their ids, the oldest first.
    pub(super) fn list(&self) -> Vec<(u64, Holder)> {
        let mut all = Vec::from_iter(self.0.lock().all.iter().map(|(id, one)| (*id, one.clone())));
        all.sort_unstable_by_key(|(id, _)| *id);
        all
    }

    pub(super) fn get(&self, id: u64) -> Option<Holder> {
        self.0.lock().all.get(&id).cloned()
    }

    /// Has those who wait for their share look again.
    pub(super) fn wake_all(&self) {
        self.0
            .lock()
            .shares
            .values()
            .for_each(|share| share.queue.freed.notify_one());
    }

    /// Says whether it was still there.
    pub(super) fn end(&self, id: u64) -> bool {
        let state = self.0.lock();
        let tokens = state
            .all
            .get(&id)
            .into_iter()
            .flat_map(|one| one.hang_up.iter().chain([&one.ended]));
        tokens.inspect(|token| token.cancel()).count() > 0
    }

    /// A client that has stopped reading never lets its reply see that it was ended.
    pub(super) fn streams(&self, id: u64, hang_up: Option<CancellationToken>) {
        if let Some(holder) = self.0.lock().all.get_mut(&id) {
            holder.hang_up = hang_up;
            (holder
                .hang_up
                .iter()
                .filter(|_| holder.ended.is_cancelled()))
            .for_each(CancellationToken::cancel);
        }
    }
}

impl State {
    /// Gives the queue to wait in, if the user has `most` already or is not `is_first` in it.
    fn join(
        &mut self,
        holding: &Holding,
        resource: u64,
        most: Option<u64>,
        is_first: bool,
    ) -> Option<Arc<Queue>> {
        if self.all.get(&holding.id)?.resources.contains(&resource) {
            return None;
        }
        if most.is_some() || !self.shares.is_empty() {
            let key = (resource, holding.user.clone());
            if most.is_some() && !self.shares.contains_key(&key) {
                // Some may have come before the cap.
                let own = self
                    .all
                    .values()
                    .filter(|one| one.user == key.1 && one.resources.contains(&resource));
                self.shares.insert(
                    key.clone(),
                    Share {
                        held: own.count() as u64,
                        queue: Arc::default(),
                    },
                );
            }
            if let Some(share) = self.shares.get_mut(&key) {
                let is_behind = !is_first && Arc::strong_count(&share.queue) > 1;
                if most.is_some_and(|most| share.held >= most || is_behind) {
                    return Some(share.queue.clone());
                }
                share.held += 1;
            }
        }
        self.all.get_mut(&holding.id)?.resources.push(resource);
        None
    }
}

impl Holding {
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    /// Its client's connection may go on to serve others.
    pub(super) fn has_streamed(&self) {
        self.holders.streams(self.id, None);
    }

    /// Notes that it uses a resource, after waiting for the user's share of that. If it had to wait,
    /// it gives what is left of `patience`, which by default is the resource's `wait_timeout`.
    pub(super) async fn join(
        &self,
        core: &Core,
        entry: &Entry,
        patience: Option<Duration>,
    ) -> Answer<Option<Duration>> {
        let most = || {
            core.get(&entry.name)
                .filter(|now| now.id == entry.id)
                .map_or(entry.max_per_user(), |now| now.max_per_user())
        };
        let join = |most, is_first| self.holders.0.lock().join(self, entry.id, most, is_first);
        let Some(queue) = join(entry.max_per_user(), false) else {
            return Ok(None);
        };
        let usual = entry
            .compiled
            .as_ref()
            .map(|one| one.validated.wait_timeout);
        let (patience, began) = (patience.or(usual.ok()).unwrap_or_default(), Instant::now());
        let turn = async {
            let _first = queue.first.lock().await;
            while join(most(), true).is_some() {
                queue.freed.notified().await;
            }
        };
        match Box::pin(tokio::time::timeout(patience, turn)).await {
            Ok(()) => Ok(Some(patience.saturating_sub(began.elapsed()))),
            Err(_) => Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "overloaded",
                format!(
                    "you have as many calls, scopes and sessions on `{}` as its `max_per_user` allows, which is {}",
                    entry.name,
                    most().unwrap_or_default()
                ),
            )),
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let state = &mut *self.holders.0.lock();
        let resources = state.all.remove(&self.id).map(|holder| holder.resources);
        for resource in resources
            .filter(|_| !state.shares.is_empty())
            .into_iter()
            .flatten()
        {
            let key = (resource, self.user.clone());
            if let Some(share) = state.shares.get_mut(&key) {
                share.held -= 1;
                share.queue.freed.notify_one();
                if share.held == 0 && Arc::strong_count(&share.queue) == 1 {
                    state.shares.remove(&key);
                }
            }
        }
    }
}

/// Runs a holder's call, and cancels it if the holder is ended.
pub(super) async fn unless_ended<T>(
    ended: &CancellationToken,
    call: impl Future<Output = Answer<T>>,
) -> Answer<T> {
    let outcome = ended.run_until_cancelled(call).await;
    outcome.unwrap_or_else(|| Err(was_ended()))
}

/// What it had sent may have taken effect.
pub(super) fn was_ended() -> Problem {
    let detail = "an admin, the resource's owner or you have ended it";
    Problem::new(StatusCode::CONFLICT, "ended", detail).unsafe_to_retry()
}
