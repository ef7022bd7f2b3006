//! The leased connections that take the requests of many callers, and how requests reach them.
//!
//! A newcomer goes straight to a pipeline only while nobody waits. Otherwise it queues, and
//! pipelines take from the head of the queue. So when that is a caller who needs a connection to
//! itself, they all run dry, and the first to end gives it one.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::Shelf;
use super::fast_path::{Claim, Gate};
use super::slow_path::Locked;
use super::state::Tier;
use crate::Priority;
use crate::adapter::Sharing;
use crate::contract::call::SharedCall;
use crate::policy::depth::{Depth, Sample};

/// With fewer waiters than this, a pipeline's set-up costs a full pool more than it saves.
const WORTH_SHARING: usize = 3;

/// A call, with when it began to wait if it had to.
pub(crate) type Admitted = (Arc<SharedCall>, Option<Instant>);

pub(super) struct Pipelines {
    open: Vec<OpenPipeline>,
    depth: Depth,
    /// How many are running, or have handed back a call that has yet to queue again.
    pub(super) unsettled: usize,
    /// A closed shelf has failed its waiters, and takes back no more.
    pub(super) is_aborted: bool,
}

struct OpenPipeline {
    /// Its slot's.
    index: u32,
    /// The calls that its task has yet to take.
    inbox: Vec<Admitted>,
    /// Those, and the calls in flight as its task last said.
    load: usize,
    limit: usize,
    /// `None` while its task is sure to look again.
    waker: Option<Waker>,
}

/// What a pipeline's task tells the shelf when it comes for calls.
pub(crate) struct Report<'a> {
    pub(crate) in_flight: usize,
    /// The most that its adapter would have in flight.
    pub(crate) capacity: usize,
    pub(crate) samples: &'a [Sample],
    /// Whether it is to take no more after these.
    pub(crate) is_last: bool,
}

/// What the shelf tells it.
pub(crate) struct Terms {
    pub(crate) is_open: bool,
    pub(crate) patience: Duration,
}

impl Pipelines {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            open: Vec::new(),
            depth: Depth::new(now),
            unsettled: 0,
            is_aborted: false,
        }
    }

    /// Whether a closed shelf must expect callers whom it had already accepted.
    pub(super) fn may_hand_back(&self) -> bool {
        self.unsettled > 0 && !self.is_aborted
    }
}

impl<T> Shelf<T> {
    /// Whether the settings let requests share.
    #[inline]
    pub(crate) fn shares(&self) -> bool {
        self.slow_path.shares.load(Relaxed)
    }

    #[inline]
    pub(crate) fn has_pipelines(&self) -> bool {
        self.slow_path.has_pipelines.load(Relaxed)
    }

    /// Gives the call to a pipeline that has room, unless somebody waits or it may use the reserve.
    pub(crate) fn admit(
        &self,
        call: &Arc<SharedCall>,
        sharing: Sharing,
        priority: Priority,
    ) -> bool {
        let mut locked = self.slow_path.lock();
        let gate = self.slow_path.gate.read();
        let has_reserve = priority == Priority::High && locked.shelf.limits.reserved > 0;
        if has_reserve || gate.has(Gate::WAITING | Gate::CLOSED | Gate::DIVERTED) {
            return false;
        }
        locked.resume_ticks();
        let mut roomy = (locked.shelf.pipelines.open.iter_mut())
            .filter(|one| one.load < one.limit && !self.slots.slot(one.index).flagged.load(SeqCst));
        let chosen = match sharing {
            // Fewer and larger writes.
            Sharing::Always => roomy.next(),
            Sharing::WhenFull => roomy.min_by_key(|one| one.load),
        };
        let Some(pipeline) = chosen else {
            return false;
        };
        pipeline.load += 1;
        pipeline.inbox.push((call.clone(), None));
        let waker = pipeline.waker.take();
        locked.wake(waker);
        true
    }

    /// Whether enough of those who are next may share, and whether the pool is at its `max`.
    pub(crate) fn demand_for_sharing(&self) -> (bool, bool) {
        let shelf = &self.slow_path.lock().shelf;
        (
            shelf.queue.sharers_next(WORTH_SHARING) == WORTH_SHARING,
            shelf.common.occupied() >= shelf.limits.common_max(),
        )
    }

    /// Makes a leased connection take calls, of which this is the first, unless the shelf is
    /// closed. Success must be followed by [`settle_pipeline`](Self::settle_pipeline).
    pub(crate) fn open_pipeline(
        &self,
        index: u32,
        first: Arc<SharedCall>,
        capacity: usize,
    ) -> bool {
        let shelf = &mut self.slow_path.lock().shelf;
        if shelf.closed.is_some() {
            return false;
        }
        let pipelines = &mut shelf.pipelines;
        pipelines.unsettled += 1;
        pipelines.open.push(OpenPipeline {
            index,
            inbox: vec![(first, None)],
            load: 1,
            limit: pipelines.depth.limit().min(capacity),
            waker: None,
        });
        self.slow_path.has_pipelines.store(true, Relaxed);
        true
    }

    /// Hears that no more calls can come back from a pipeline.
    pub(crate) fn settle_pipeline(&self) {
        let mut locked = self.slow_path.lock();
        locked.shelf.pipelines.unsettled -= 1;
        if locked.shelf.closed.is_some() {
            locked.wake_pool();
        }
    }

    /// Moves the calls that a pipeline is to send into `calls`, which is empty. One with nothing to
    /// do is closed.
    pub(crate) fn take_calls(
        &self,
        (index, sharing): (u32, Sharing),
        report: &Report<'_>,
        calls: &mut Vec<Admitted>,
        waker: &Waker,
    ) -> Terms {
        let mut locked = self.slow_path.lock();
        let shelf = &mut *locked.shelf;
        let Pipelines { open, depth, .. } = &mut shelf.pipelines;
        report.samples.iter().for_each(|one| depth.note(*one));
        let mut terms = Terms {
            is_open: false,
            patience: depth.patience(),
        };
        let Some(at) = open.iter().position(|one| one.index == index) else {
            return terms;
        };
        let limit = match sharing {
            Sharing::Always => depth.limit(),
            // Twice an even share, so that every connection has work for the server's cores.
            Sharing::WhenFull => {
                let demand = shelf.queue.len() + open.iter().map(|one| one.load).sum::<usize>();
                let share = demand.div_ceil(shelf.common.established().max(1));
                depth.limit().min(2 * share + 2)
            }
        };
        let limit = limit.min(report.capacity);
        std::mem::swap(calls, &mut open[at].inbox);
        let is_retired = shelf.suspended || self.slots.slot(index).flagged.load(SeqCst);
        while !is_retired
            && report.in_flight + calls.len() < limit
            && let Some(call) = shelf.queue.take_sharer()
        {
            calls.push(call);
        }
        let load = report.in_flight + calls.len();
        let is_wanted = self.slow_path.gate.read().has(Gate::DIVERTED);
        terms.is_open = !(report.is_last || is_retired || is_wanted || load == 0);
        let pipeline = &mut open[at];
        (pipeline.load, pipeline.limit) = (load, limit);
        pipeline.waker.get_or_insert_with(|| waker.clone());
        if !terms.is_open {
            locked.remove_pipeline(index);
        }
        locked.queue_shrank();
        terms
    }

    /// Gives the calls that it has not taken.
    pub(crate) fn close_pipeline(&self, index: u32, samples: &[Sample]) -> Vec<Admitted> {
        let mut locked = self.slow_path.lock();
        let depth = &mut locked.shelf.pipelines.depth;
        samples.iter().for_each(|one| depth.note(*one));
        locked.remove_pipeline(index)
    }
}

impl<T> Locked<'_, T> {
    fn remove_pipeline(&mut self, index: u32) -> Vec<Admitted> {
        let open = &mut self.shelf.pipelines.open;
        let at = open.iter().position(|one| one.index == index);
        let inbox = at.map(|at| open.remove(at).inbox);
        (self.slow_path.has_pipelines).store(!open.is_empty(), Relaxed);
        inbox.unwrap_or_default()
    }
}

impl<T> Claim<T> {
    /// The reserve stays free for the next caller of high priority.
    pub(crate) fn may_be_shared(&self) -> bool {
        self.slot().tier == Tier::Common
    }
}
