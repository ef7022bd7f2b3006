//! The callers that make the requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::measure::{Measured, Meter};
use super::pace::{Pacer, Schedule};
use super::target::Started;
use super::work::Work;
use crate::cli::Failure;

/// How hard and how long to drive.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) callers: usize,
    /// Without one, each caller makes its next request as soon as its last has ended.
    pub(super) rate: Option<f64>,
    pub(super) length: Length,
    /// How many sets of arguments the warm-up has used.
    pub(super) skip: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Length {
    Time(Duration),
    Requests(u64),
}

/// A load under way. Dropping it cancels its requests.
pub(super) struct Drive {
    shared: Arc<Shared>,
    callers: JoinSet<()>,
}

struct Shared {
    target: Started,
    work: Arc<Work>,
    began: Instant,
    /// A caller who comes free after this starts nothing more.
    end: Option<Instant>,
    total: u64,
    skip: u64,
    /// The number of the next request.
    next: AtomicU64,
    pacer: Option<Pacer>,
    meter: Meter,
}

impl Drive {
    pub(super) fn start(target: &Started, work: &Arc<Work>, load: Load) -> Result<Self, Failure> {
        let meter = Meter::new();
        let began = Instant::now();
        let (end, total) = match (load.length, load.rate) {
            (Length::Requests(total), _) => (None, total),
            (Length::Time(time), None) => (Some(began + time), u64::MAX),
            (Length::Time(time), Some(rate)) => {
                (Some(began + time), Schedule::total_within(rate, time))
            }
        };
        let pacer = (load.rate)
            .map(|rate| Pacer::start(Schedule { began, rate, total }, load.callers))
            .transpose()
            .map_err(|error| Failure::failed(format!("cannot start the timer: {error}")))?;
        let shared = Arc::new(Shared {
            target: target.clone(),
            work: work.clone(),
            began,
            end,
            total,
            skip: load.skip,
            next: AtomicU64::new(0),
            pacer,
            meter,
        });
        let callers = (0..load.callers).map(|_| shared.clone().call()).collect();
        Ok(Self { shared, callers })
    }

    pub(super) fn meter(&self) -> &Meter {
        &self.shared.meter
    }

    /// Resolves when the load is over and its last request has ended. Cancel safe.
    pub(super) async fn finished(&mut self) {
        while let Some(outcome) = self.callers.join_next().await {
            if let Err(error) = outcome {
                std::panic::resume_unwind(error.into_panic());
            }
        }
        if let Some(end) = self.shared.end {
            tokio::time::sleep_until(end.into()).await;
        }
    }

    /// Cancels the requests that are left, and adds up.
    pub(super) async fn stop(mut self) -> Measured {
        let now = Instant::now();
        self.callers.shutdown().await;
        let shared = &self.shared;
        let started = shared.next.load(Relaxed).min(shared.total);
        let tally = shared.meter.total();
        let (until, due) = match shared.pacer.as_ref().map(|pacer| pacer.schedule) {
            // The last request has its share of the time too, or the rate would read high.
            Some(schedule) if shared.end.is_none() && started == shared.total => {
                (now.max(schedule.start_of(started)), started)
            }
            Some(schedule) => (now, schedule.due_by(now)),
            None => (now, started),
        };
        Measured {
            time: until - shared.began,
            not_started: due.saturating_sub(started),
            unfinished: started - tally.requests(),
            tally,
        }
    }
}

impl Shared {
    /// One caller's whole life.
    async fn call(self: Arc<Self>) {
        let Started { broker, name } = &self.target;
        loop {
            // A request that is refused at once never waits, and would keep its thread for good.
            tokio::task::coop::consume_budget().await;
            let free = Instant::now();
            if self.end.is_some_and(|end| free >= end) {
                return;
            }
            if let Some(pacer) = &self.pacer {
                pacer.turn().await;
            }
            let nth = self.next.fetch_add(1, Relaxed);
            if nth >= self.total {
                return;
            }
            let intended = (self.pacer.as_ref()).map_or(free, |pacer| pacer.schedule.start_of(nth));
            if intended > free {
                self.meter.woke_late(intended.elapsed());
            }
            match self.work.run(broker, name, self.skip + nth).await {
                Ok(()) => self.meter.succeeded(intended.elapsed()),
                Err(error) => self.meter.failed(&error),
            }
        }
    }
}
