//! The callers that make the requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::fault::{Plan, Window};
use super::lock_waits::{LockMonitor, Sampling};
use super::measure::{Ended, Frame, Meter};
use super::pace::{Pacer, Rate, Schedule};
use super::run::{Measured, Round};
use super::stage::Stages;
use super::started::Started;
use super::timeline::{Gauges, Timeline};
use super::work::{Caller, Work};
use crate::Broker;
use crate::shell::Failure;

/// How hard and how long to drive.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) callers: usize,
    /// Without one, each caller makes its next request as soon as its last has ended.
    pub(super) rate: Option<Rate>,
    pub(super) stages: Stages,
    pub(super) length: Length,
    /// How many sets of arguments the warm-up has used.
    pub(super) skip: u64,
    pub(super) fault: Option<Plan>,
    /// Whether to keep the timeline's points.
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
    timeline: Timeline,
    plots: bool,
    busy_before: Duration,
    lock_waits: Option<Sampling>,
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
    stages: Stages,
    /// The number of the next request.
    next: AtomicU64,
    pacer: Option<Pacer>,
    meter: Meter,
}

impl Drive {
    pub(super) fn start(target: &Started, work: &Arc<Work>, load: Load) -> Result<Self, Failure> {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let callers = work.callers(load.callers);
        let began = Instant::now();
        let window = load.fault.map(|plan| plan.window(began));
        let (end, total) = match (load.length, load.rate) {
            (Length::Requests(total), _) => (None, total),
            (Length::Time(time), None) => (Some(began + time), u64::MAX),
            (Length::Time(time), Some(rate)) => (Some(began + time), rate.total_within(time)),
        };
        let pacer = (load.rate)
            .map(|rate| Pacer::start(Schedule { began, rate, total }, load.callers))
            .transpose()
            .map_err(|error| Failure::failed(format!("cannot start the timer: {error}")))?;
        let pacer_end = pacer
            .as_ref()
            .filter(|_| end.is_none())
            .and_then(|pacer| pacer.schedule.end());
        let shared = Arc::new(Shared {
            broker: target.broker.clone(),
            names: target.names.clone(),
            work: work.clone(),
            began,
            end,
            total,
            skip: load.skip,
            stages: load.stages,
            next: AtomicU64::new(0),
            pacer,
            meter: Meter::new(
                threads,
                target.names.len(),
                Frame {
                    began,
                    time: (end.or(pacer_end)).map(|end| end - began),
                    stages: load.stages,
                    fault: window,
                    has_scripts: work.mix().is_some(),
                },
            ),
        });
        let callers = (callers.into_iter().enumerate())
            .map(|(nth, caller)| shared.clone().call(nth, caller))
            .collect();
        Ok(Self {
            shared,
            callers,
            window,
            timeline: Timeline::new(),
            plots: load.plots,
            busy_before: busy(),
            lock_waits: target.lock_monitor.as_ref().map(LockMonitor::start),
            rested: began,
        })
    }

    /// When the timeline wants its next [`sample`](Self::sample).
    pub(super) fn next_sample(&self) -> Instant {
        (self.shared.began + self.timeline.next()).max(self.rested)
    }

    pub(super) fn sample(&mut self, target: &Started) {
        let Shared { began, meter, .. } = &*self.shared;
        let now = Instant::now();
        let gauges = if self.plots {
            target.gauges()
        } else {
            Gauges::default()
        };
        self.timeline.add(now - *began, meter.take_recent(), gauges);
        self.rested = now + 10 * now.elapsed();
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
        let (time, not_started) = (until - shared.began, due.saturating_sub(started));
        let round = Round {
            rate: (totals.trend.steady_rate()).unwrap_or_else(|| totals.all.per_second(time)),
            keeps_up: not_started <= due / 100 && !totals.trend.is_falling_behind(),
            backlog: (shared.pacer.as_ref())
                .map(|_| totals.trend.backlog())
                .filter(|backlog| *backlog > Duration::from_secs(1).max(time / 10)),
            busy: busy()
                .saturating_sub(self.busy_before)
                .div_duration_f64(time),
            lock_waits: self.lock_waits.as_ref().and_then(Sampling::mean),
        };
        Measured {
            time,
            not_started,
            rounds: vec![round],
            noise: self.timeline.noise(),
            unfinished: started - totals.all.requests(),
            resources: shared.meter.take_resources(),
            timeline: if self.plots {
                self.timeline.points()
            } else {
                Vec::new()
            },
            impact: (self.window).and_then(|window| witness.impact(window, shared.began, until)),
            totals,
            ..Measured::default()
        }
    }
}

/// For how long the runtime's threads have been busy, on average.
fn busy() -> Duration {
    let metrics = tokio::runtime::Handle::current().metrics();
    let each = (0..metrics.num_workers()).map(|worker| metrics.worker_total_busy_duration(worker));
    each.sum::<Duration>() / metrics.num_workers() as u32
}

impl Shared {
    /// One caller's whole life.
    async fn call(self: Arc<Self>, id: usize, mut caller: Caller) {
        loop {
            // A request that is refused at once never waits, and would keep its thread for good.
            tokio::task::coop::consume_budget().await;
            let free = Instant::now();
            if self.end.is_some_and(|end| free >= end) {
                return;
            }
            if self.stages.are_callers() {
                match self
                    .stages
                    .turn_of(id, free - self.began)
                    .map(|turn| self.began + turn)
                {
                    Some(turn) if turn > free => {
                        tokio::time::sleep_until(turn.into()).await;
                        continue;
                    }
                    Some(_) => {}
                    None => return,
                }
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
            let outcome = self
                .work
                .run(&self.broker, name, self.skip + nth, &mut caller)
                .await;
            self.meter.record(
                &Ended {
                    resource,
                    due: intended,
                    at: Instant::now(),
                    error: outcome.as_ref().err(),
                },
                &caller.trace,
            );
        }
    }
}
