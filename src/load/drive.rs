//! The callers that make the requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::fault::{Plan, Window};
use super::measure::{Ended, Meter};
use super::pace::{Pacer, Schedule};
use super::run::Measured;
use super::started::Started;
use super::timeline::Timeline;
use super::work::Work;
use crate::Broker;
use crate::shell::Failure;

/// How hard and how long to drive.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) callers: usize,
    /// Without one, each caller makes its next request as soon as its last has ended.
    pub(super) rate: Option<f64>,
    pub(super) length: Length,
    /// How many sets of arguments the warm-up has used.
    pub(super) skip: u64,
    pub(super) fault: Option<Plan>,
    /// Whether to keep a timeline.
    pub(super) plots: bool,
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
    pub(super) window: Option<Window>,
    timeline: Option<Timeline>,
    /// A sample of many pools takes long, so the next waits: sampling gets a tenth of the time.
    rested: Instant,
}

struct Shared {
    broker: Broker,
    names: Arc<[String]>,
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
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let began = Instant::now();
        let window = load.fault.map(|plan| plan.window(began));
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
            broker: target.broker.clone(),
            names: target.names.clone(),
            work: work.clone(),
            began,
            end,
            total,
            skip: load.skip,
            next: AtomicU64::new(0),
            pacer,
            meter: Meter::new(threads, target.names.len(), window),
        });
        let callers = (0..load.callers).map(|_| shared.clone().call()).collect();
        let timeline = load.plots.then(Timeline::new);
        Ok(Self {
            shared,
            callers,
            window,
            timeline,
            rested: began,
        })
    }

    /// When the timeline wants its next [`sample`](Self::sample).
    pub(super) fn next_sample(&self) -> Option<Instant> {
        Some((self.shared.began + self.timeline.as_ref()?.next()).max(self.rested))
    }

    pub(super) fn sample(&mut self, target: &Started) {
        if let Some(timeline) = &mut self.timeline {
            let Shared { began, meter, .. } = &*self.shared;
            let now = Instant::now();
            timeline.add(now - *began, meter.take_recent(), target.gauges());
            self.rested = now + 10 * now.elapsed();
        }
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
    pub(super) async fn stop(mut self, target: &Started) -> Measured {
        let now = Instant::now();
        self.callers.shutdown().await;
        self.sample(target);
        let shared = &self.shared;
        let started = shared.next.load(Relaxed).min(shared.total);
        let mut totals = shared.meter.total();
        let witness = std::mem::take(&mut totals.witness);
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
            unfinished: started - totals.all.requests(),
            resources: shared.meter.take_resources(),
            timeline: self.timeline.as_ref().map_or(Vec::new(), Timeline::points),
            impact: (self.window).and_then(|window| witness.impact(window, shared.began, until)),
            totals,
            ..Measured::default()
        }
    }
}

impl Shared {
    /// One caller's whole life.
    async fn call(self: Arc<Self>) {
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
            let resource = self.work.spread.pick(nth);
            let name = &self.names[resource];
            let outcome = self.work.run(&self.broker, name, self.skip + nth).await;
            self.meter.record(&Ended {
                resource,
                due: intended,
                at: Instant::now(),
                error: outcome.as_ref().err(),
            });
        }
    }
}
