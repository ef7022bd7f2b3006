//! The caller's side of a get or put that may share a connection.

use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use foldhash::fast::RandomState;
use tokio::time::{Instant, Sleep, sleep_until};

use super::acquire::Acquire;
use super::exchange::{Counted, Retry, overdue};
use super::lease::AnyLease;
use super::{PoolCore, pipeline};
use crate::adapter::{Factories, PoolFactories, ShareContext, Sharing};
use crate::contract::call::{CallEnd, SharedCall};
use crate::contract::data::request::Op;
use crate::contract::wait::CallSite;
use crate::sync::lock;
use crate::{Request, Result};

/// A request on its way to a connection.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub(super) enum Seat {
    /// It has one to itself, or waits for one.
    Alone(Request),
    Shared(Shared),
}

/// Dropping it keeps a call that has not been sent from being sent.
pub(super) struct Shared {
    call: Arc<SharedCall>,
    sharing: Sharing,
    /// It has a place in the queue, where a pipeline or a lease may come for it.
    is_queued: bool,
    /// For its deadline.
    timer: Option<Pin<Box<Sleep>>>,
    /// Known at its end.
    pub(super) waited: Duration,
}

/// How a shared request's wait has ended.
pub(super) enum Turn {
    /// There is no reason to share after all.
    Lease(AnyLease),
    End(CallEnd),
}

impl Seat {
    fn alone(acquire: &mut Acquire<Counted>, request: Request, again: bool) -> Self {
        acquire.begin(again);
        Self::Alone(request)
    }

    /// Takes a place before the first poll. With `again`, that is at the head of the queue.
    #[inline]
    pub(super) fn take(
        acquire: &mut Acquire<Counted>,
        (op, site): (Op, CallSite),
        request: Request,
        again: bool,
    ) -> Self {
        let pool = &acquire.pool;
        let is_in_time = acquire.deadline().is_none_or(|end| Instant::now() < end);
        let Some(sharing) = pool.sharing.filter(|_| pool.shelf.shares() && is_in_time) else {
            return Self::alone(acquire, request, again);
        };
        let overlaps = sharing == Sharing::Always
            && (pool.shelf.has_pipelines() || pool.lone_requests.load(Relaxed) > 0);
        if !overlaps && acquire.take_idle() {
            return Self::Alone(request);
        }
        if !acquire.pool.may_share(&request) {
            return Self::alone(acquire, request, again);
        }
        let priority = request.wait_options.priority;
        let call = Arc::new(SharedCall::new(op, site, request));
        let shelf = &acquire.pool.shelf;
        let is_queued = !(shelf.has_pipelines() && shelf.admit(&call, sharing, priority));
        if is_queued {
            acquire.begin_shared(call.clone(), again);
            if let Some(wait) = acquire.span.take() {
                let mut state = call.state();
                state.wait = (!state.is_sent).then_some(wait);
            }
        }
        Self::Shared(Shared {
            call,
            sharing,
            is_queued,
            timer: None,
            waited: Duration::ZERO,
        })
    }
}

impl Shared {
    /// Takes a new place for a request that has come back from its pipeline.
    pub(super) fn again(
        self,
        end: CallEnd,
        acquire: &mut Acquire<Counted>,
        retry: &mut Retry,
    ) -> Result<Seat> {
        let (of, was_sent) = ((self.call.op, self.call.site), self.call.state().is_sent);
        let request = self.into_request();
        let mut is_alone = !retry.may_share_again();
        match &end {
            CallEnd::Answered(Err(error)) => retry.after(error.clone(), &request, None)?,
            CallEnd::HandedBack { is_alone: true, .. } => is_alone = true,
            _ => {}
        }
        // The pool's timer looks only at the head of the queue, which it takes to be the oldest.
        let mut options = request.wait_options.clone();
        (options.timeout).get_or_insert(acquire.pool.spec().limits.wait_timeout);
        acquire.again(options, was_sent);
        Ok(match is_alone {
            true => Seat::alone(acquire, request, true),
            false => Seat::take(acquire, of, request, true),
        })
    }

    #[inline]
    pub(super) fn poll(
        &mut self,
        acquire: &mut Acquire<Counted>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Turn>> {
        let turn = self.poll_turn(acquire, cx);
        // In the queue, the wait has its own timer and a better explanation.
        match acquire.deadline() {
            Some(deadline) if turn.is_pending() && !self.is_queued => {
                self.poll_deadline(deadline, cx)
            }
            _ => turn,
        }
    }

    fn poll_deadline(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<Result<Turn>> {
        let timer = (self.timer).get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        ready!(timer.as_mut().poll(cx));
        let mut state = self.call.state();
        if let Some(end) = state.end.take() {
            return Poll::Ready(Ok(Turn::End(end)));
        }
        let _gone = state.request.take();
        Poll::Ready(Err(overdue(self.call.op, state.is_sent)))
    }

    fn poll_turn(
        &mut self,
        acquire: &mut Acquire<Counted>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Turn>> {
        {
            let mut state = self.call.state();
            if let Some(end) = state.end.take() {
                self.waited = state.waited;
                return Poll::Ready(Ok(Turn::End(end)));
            }
            match &mut state.waker {
                Some(waker) => waker.clone_from(cx.waker()),
                none => *none = Some(cx.waker().clone()),
            }
            self.is_queued &= !state.is_sent;
        }
        if !self.is_queued {
            return Poll::Pending;
        }
        let outcome = ready!(Pin::new(&mut *acquire).poll(cx));
        self.is_queued = false;
        let mut lease = match outcome {
            Ok(lease) => lease,
            Err(error) => {
                // A pipeline may have taken it just as its own deadline passed.
                let mut state = self.call.state();
                if state.is_sent || state.end.is_some() {
                    return Poll::Pending;
                }
                let _unsent = state.request.take();
                return Poll::Ready(Err(error));
            }
        };
        let capacity = (acquire.pool).capacity_to_share(self.sharing, &mut lease, &self.call);
        let index = lease.pooled().index;
        if capacity > 0 {
            self.call.state().waited = acquire.waited();
        }
        if capacity == 0 || !(acquire.pool.shelf).open_pipeline(index, self.call.clone(), capacity)
        {
            return Poll::Ready(Ok(Turn::Lease(lease)));
        }
        pipeline::start(acquire.pool.core(), self.sharing, lease);
        Poll::Pending
    }

    /// After its turn has come.
    pub(super) fn into_request(self) -> Request {
        let request = self.call.state().request.take();
        request.expect("only its caller takes it")
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // With no other holder, nobody could send it.
        if Arc::strong_count(&self.call) > 1 {
            let mut state = self.call.state();
            let _gone = (state.request.take(), state.waker.take());
            drop(state);
        }
    }
}

impl PoolCore {
    fn may_share(&self, request: &Request) -> bool {
        let ask = AssertUnwindSafe(|| self.adapter.may_share(request, &ShareContext(self)));
        // A pipeline may hand a request back, to run after those behind it.
        !(request.keeps_order && self.spec().limits.max == 1)
            && request.hold.is_zero()
            && !request.is_preview()
            && catch_unwind(ask).unwrap_or(false)
    }

    /// That of the pipeline which a caller is to begin on its lease, or 0 for none.
    fn capacity_to_share(
        &self,
        sharing: Sharing,
        lease: &mut AnyLease,
        call: &SharedCall,
    ) -> usize {
        let is_wanted = match sharing {
            Sharing::Always => {
                self.lone_requests.load(Relaxed) > 0
                    || self.shelf.has_pipelines()
                    || self.shelf.demand_for_sharing().0
            }
            Sharing::WhenFull => {
                let (are_waiting, is_full) = self.shelf.demand_for_sharing();
                are_waiting && (is_full || self.is_kept_from_growing())
            }
        };
        if !(is_wanted && lease.claim().may_be_shared()) {
            return 0;
        }
        let (state, connection) = (call.state(), lease.pooled().connection.get());
        let ask = || Some(connection.pipeline_capacity(state.request.as_ref()?));
        catch_unwind(AssertUnwindSafe(ask))
            .ok()
            .flatten()
            .unwrap_or(0)
    }

    /// By its budget, or by a server that takes no more connections.
    fn is_kept_from_growing(&self) -> bool {
        self.member()
            .is_some_and(|one| one.blocked_since().is_some())
            || lock(&self.history).breaker.is_failing()
    }
}

impl PoolFactories for PoolCore {
    fn any(&self, key: &str, test: &mut dyn FnMut(&Factories) -> bool) -> bool {
        let answers = self.recent_answers.get_or_init(RecentAnswers::new);
        let millisecond = answers.origin.elapsed().as_millis() as u64;
        let stamp = answers.hasher.hash_one((key, millisecond)) & !1;
        let entry = &answers.entries[(stamp >> 1) as usize % answers.entries.len()];
        let known = entry.load(Relaxed);
        if known & !1 == stamp {
            return known & 1 == 1;
        }
        let spec = self.spec();
        let answer = (0..spec.hosts.count()).any(|host| test(&spec.hosts.get(host).factories));
        entry.store(stamp | u64::from(answer), Relaxed);
        answer
    }
}

/// Each entry is the hash of a key and a millisecond, with the answer as its lowest bit.
pub(super) struct RecentAnswers {
    origin: Instant,
    hasher: RandomState,
    entries: [AtomicU64; 32],
}

impl RecentAnswers {
    fn new() -> Box<Self> {
        Box::new(Self {
            origin: Instant::now(),
            hasher: RandomState::default(),
            entries: Default::default(),
        })
    }
}

/// Counts a request that has a connection to itself, for the next one to see that they overlap.
pub(super) struct Lone<'a>(&'a PoolCore);

impl<'a> Lone<'a> {
    pub(super) fn count(pool: &'a PoolCore) -> Option<Self> {
        (pool.sharing == Some(Sharing::Always)).then(|| {
            pool.lone_requests.fetch_add(1, Relaxed);
            Self(pool)
        })
    }
}

impl Drop for Lone<'_> {
    fn drop(&mut self) {
        self.0.lone_requests.fetch_sub(1, Relaxed);
    }
}
