//! The loop: fill a batch, deliver it, acknowledge it.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::batch::Batch;
use super::delivery::{Delivered, Delivery};
use super::once::ExactlyOnce;
use super::plan::Plan;
use super::replay::ReplayGuard;
use super::source::{self, OpenSource, Purpose, Remaining};
use super::status::StatusBoard;
use super::waits::{Halt, Waits, may_pass};
use super::{Flow, Next, Parcel, Quiet, State, Step, about, refused, scope_of, wrong};
use crate::adapter::Model;
use crate::{Broker, Cause, Result};

/// How often an empty source is asked again while a batch is open.
const TOPPING_UP: Duration = Duration::from_millis(25);

pub(super) struct Worker<'a, S> {
    pub(super) flow: &'a Flow,
    pub(super) plan: &'a Plan,
    pub(super) broker: &'a Broker,
    pub(super) board: &'a StatusBoard,
    pub(super) step: &'a mut S,
    pub(super) waits: Waits<'a>,
    pub(super) source: Box<dyn OpenSource>,
    /// `None` if it delivers at least once.
    pub(super) once: Option<ExactlyOnce>,
    pub(super) guard: Option<ReplayGuard<'a>>,
    /// Whether `once` may still come, when the source turns out to have ids.
    is_undecided: bool,
    /// Whether it has looked for its notes at the destination anew, and committed nothing since.
    pub(super) has_lost_notes: bool,
    /// What the step has asked for.
    pub(super) next: Next,
    /// How many batches in a row the step has rolled back.
    rollbacks: u32,
    /// How many acknowledgements in a row have failed.
    unacknowledged: u32,
    /// How often in a row a stream has broken off while its destination answered pings.
    pub(super) streams_broken: u32,
}

impl<'a, S: Step> Worker<'a, S> {
    pub(super) async fn run(
        flow: &Flow,
        broker: &Broker,
        step: &mut S,
        board: &StatusBoard,
        waits: Waits<'_>,
    ) -> Result<()> {
        let plan = Plan::new(flow, broker).await?;
        let streams = plan.streams() && !S::PROCESSES;
        let source = source::open(flow, &plan, broker, Purpose::Deliver { streams }).await?;
        board.reads_once(source.repeats() && !flow.asks_for_polls());
        let mut worker = Worker {
            flow,
            plan: &plan,
            broker,
            board,
            step,
            waits,
            source,
            once: None,
            guard: ReplayGuard::new(flow, broker, &plan.to),
            is_undecided: true,
            has_lost_notes: false,
            next: Next::Continue,
            rollbacks: 0,
            unacknowledged: 0,
            streams_broken: 0,
        };
        let outcome = worker.work().await;
        worker.source.give_back().await;
        if !worker.waits.is_in_trouble() {
            worker.flush().await;
        }
        match outcome {
            Ok(()) | Err(Halt::Asked) => Ok(()),
            Err(Halt::Failed(error)) => Err(error),
        }
    }

    async fn work(&mut self) -> Result<(), Halt> {
        let (flow, plan) = (self.flow, self.plan);
        // So that nothing is taken and held only to find the way closed.
        let ends = plan.through.iter().chain([&plan.to]).map(|sink| &sink.end);
        let names: Vec<_> = ends.map(|end| &end.resource).collect();
        for name in [&plan.from.resource].into_iter().chain(names) {
            self.waits.until_up(self.broker, name).await?;
        }
        self.decide().await?;
        self.look_up_types().await?;
        if let Some(guard) = &mut self.guard {
            guard.open().await?;
        }
        self.waits.clear();
        let mut empty_polls = 0;
        while self.next == Next::Continue && !self.waits.is_stopped() {
            if let Some(batch) = self.fill().await? {
                empty_polls = 0;
                let is_misread = plan.types.were_used() && self.look_up_types().await?;
                match is_misread || (self.is_undecided && self.decide().await?) {
                    true => self.source.give_back().await,
                    false => self.settle(batch).await?,
                }
                continue;
            }
            if let Some(once) = self.once.as_mut().filter(|_| self.source.empties_for_all()) {
                once.acknowledged(None);
            }
            self.flush().await;
            empty_polls += 1;
            if let Some(guard) = self.guard.as_mut().filter(|_| flow.is_replay) {
                guard.replayed().await?;
            }
            let would_repeat = self.source.repeats() && !flow.asks_for_polls();
            if flow.exits_if_empty() || would_repeat || empty_polls == flow.max_empty_polls {
                return (self.source.left_unread()).map_or(Ok(()), |error| Err(error.into()));
            }
            self.idle(empty_polls).await?;
        }
        Ok(())
    }

    /// Finds out whether it delivers exactly once, and gives true if so.
    pub(super) async fn decide(&mut self) -> Result<bool, Halt> {
        let Self {
            flow, plan, broker, ..
        } = *self;
        loop {
            let decided = async {
                let once = ExactlyOnce::open(flow, plan, broker, &mut *self.source).await?;
                let is_undecided = once.is_none() && self.source.may_have_ids();
                Ok((once, is_undecided))
            };
            match decided.await {
                Ok((None, false)) if flow.exactly_once == Some(true) => {
                    let cause = "only a SQL destination is delivered to exactly once, from a \
                                 folder, a cursor, an outbox, a stream, or a queue with `id`";
                    return Err(wrong(cause).into());
                }
                Ok(decided) => {
                    (self.once, self.is_undecided) = decided;
                    return Ok(self.once.is_some());
                }
                Err(error) if may_pass(&error) => self.waits.back_off(error).await?,
                Err(error) => return Err(Halt::Failed(error)),
            }
        }
    }

    /// Gives whether the types of the destination's columns have changed.
    async fn look_up_types(&mut self) -> Result<bool, Halt> {
        let (plan, broker) = (self.plan, self.broker);
        loop {
            match plan.types.look_up(broker, &plan.to).await {
                Err(error) if may_pass(&error) => {
                    if self.waits.until_up(broker, &plan.to.end.resource).await? {
                        self.waits.back_off(error).await?;
                    }
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Brings the destination's notes up to date. If that fails, the next batch does it.
    async fn flush(&mut self) {
        if let Some(once) = &mut self.once {
            let scope = scope_of(self.broker, &self.flow.name);
            let _ = once.flush(scope, &mut *self.source).await;
        }
    }

    async fn idle(&mut self, empty_polls: u64) -> Result<(), Halt> {
        self.waits.clear();
        self.board.state(State::Idle, None);
        self.waits.unless_stopped(sleep(self.flow.wait)).await?;
        if empty_polls.is_multiple_of(self.flow.quiet_after) {
            let (flow, broker) = (self.flow, self.broker);
            self.next = self
                .step
                .quiet(Quiet {
                    flow,
                    broker,
                    empty_polls,
                })
                .await;
        }
        Ok(())
    }

    /// The next batch, or `None` if the source is empty.
    async fn fill(&mut self) -> Result<Option<Batch<'a>>, Halt> {
        let fresh = |worker: &Self| Batch::new(worker.flow, worker.plan, worker.plan.batch);
        let (mut batch, mut tries) = (fresh(self), 1..self.flow.attempts);
        let mut may_pass = |error: &crate::Error| {
            may_pass(error) || (error.cause() == Some(Cause::ServerFault) && tries.next().is_some())
        };
        loop {
            let supply = match self.source.fetch(&mut batch).await {
                Ok(supply) => supply,
                Err(error) if may_pass(&error) => {
                    batch = fresh(self);
                    self.source.give_back().await;
                    let source = &self.plan.from.resource;
                    if error.retry_after().is_some()
                        || self.waits.until_up(self.broker, source).await?
                    {
                        self.waits.back_off(error).await?;
                    }
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            self.board.kept(self.source.take_unreadable());
            let is_due = batch.deadline().is_some_and(|at| at <= Instant::now());
            if supply == Remaining::Closed || batch.is_full() || is_due {
                return Ok(Some(batch));
            }
            match (supply, batch.deadline()) {
                (Remaining::Empty, Some(_)) if self.flow.exits_if_empty() => {
                    return Ok(Some(batch));
                }
                (Remaining::Empty, Some(deadline)) => {
                    let pause = sleep_until(deadline.min(Instant::now() + TOPPING_UP));
                    if self.waits.unless_stopped(pause).await.is_err() {
                        return Ok(Some(batch));
                    }
                }
                (Remaining::Empty, None) => {
                    self.source.give_back().await;
                    return Ok(None);
                }
                (Remaining::NotBefore(at), _) => self.waits.unless_stopped(sleep_until(at)).await?,
                (Remaining::More | Remaining::Closed, _) => {}
            }
        }
    }

    async fn settle(&mut self, batch: Batch<'a>) -> Result<(), Halt> {
        let began = Instant::now();
        self.board.state(State::Running, None);
        stage(&mut *self.source)?;
        let ids = match Delivery::run(self, batch).await? {
            Delivered::Yes { ids } => ids,
            Delivered::Interrupted => {
                self.source.give_back().await;
                return Ok(());
            }
            Delivered::RolledBack => {
                self.source.give_back().await;
                self.rollbacks += 1;
                if self.rollbacks >= self.flow.attempts && self.next == Next::Continue {
                    let times = self.rollbacks;
                    let cause =
                        format!("the step has rolled its batch back {times} times in a row");
                    return Err(refused(cause).into());
                }
                return Ok(());
            }
        };
        (self.rollbacks, self.streams_broken) = (0, 0);
        let acknowledged = acknowledge(&mut *self.source).await;
        if let Some(once) = &mut self.once
            && (acknowledged.is_ok() || once.has_position())
        {
            once.acknowledged(Some(&ids));
        }
        match acknowledged {
            Ok(()) => {
                self.unacknowledged = 0;
                self.board
                    .settled(began.elapsed(), self.source.has_moved_on());
            }
            Err(error) if may_pass(&error) && self.unacknowledged >= self.flow.attempts => {
                let subject = "batch after batch is delivered but not acknowledged; a smaller \
                               `batch` may fit the source's time limit";
                return Err(about(subject, error).into());
            }
            Err(error) => {
                let subject = "the batch is delivered but not acknowledged";
                let error = about(subject, error);
                if !may_pass(&error) {
                    return Err(error.into());
                }
                self.unacknowledged += 1;
                self.source.give_back().await;
                self.waits.back_off(error).await?;
            }
        }
        Ok(())
    }
}

fn stage(source: &mut dyn OpenSource) -> Result<()> {
    if let Some(checkpoint) = source.checkpoint() {
        checkpoint.unstage();
    }
    source.stage()
}

async fn acknowledge(source: &mut dyn OpenSource) -> Result<()> {
    if let Some(checkpoint) = source.checkpoint() {
        checkpoint.advance().await?;
    }
    source.acknowledge().await
}

/// Takes a source that is previewed past what it has given.
pub(super) async fn pass_over(source: &mut dyn OpenSource) -> Result<()> {
    stage(source)?;
    acknowledge(source).await
}

pub(super) async fn preview(
    flow: &Flow,
    broker: &Broker,
    most: usize,
) -> Result<Vec<Result<Parcel>>> {
    let plan = Plan::new(flow, broker).await?;
    let mut source = source::open(flow, &plan, broker, Purpose::Preview).await?;
    broker.ready(&plan.from.resource).await?;
    let model = broker.describe(&plan.from.resource).await?.model;
    let has_cells = matches!(model, Model::Files(_)) || plan.from.reading.format().is_some();
    // A source can be previewed while the destination is down.
    if has_cells && plan.to.is_table() && broker.ready(&plan.to.end.resource).await.is_ok() {
        plan.types.look_up(broker, &plan.to).await?;
    }
    let mut batch = Batch::new(flow, &plan, most);
    while !batch.is_full() {
        match source.fetch(&mut batch).await? {
            Remaining::More => {}
            Remaining::Closed if batch.len() == 0 => pass_over(&mut *source).await?,
            Remaining::NotBefore(at) => sleep_until(at).await,
            Remaining::Empty | Remaining::Closed => break,
        }
    }
    let shaped = |parcel: Parcel| match (&plan.through, parcel.record()) {
        (None, Some(record)) => match plan.to.shape(record) {
            Ok(record) => Ok(parcel.with_record(record)),
            Err(error) => Err(about(parcel.origin(), error)),
        },
        _ => Ok(parcel),
    };
    let large = (batch.large.take()).map(|(_, parcel)| Ok(parcel));
    source.give_back().await;
    let failures = batch
        .failures
        .iter()
        .map(|one| Err(refused(one.to_string())));
    let parcels = batch.parcels.into_iter().take(most).map(shaped);
    let failures = failures.chain(source.left_unread().map(Err));
    Ok(parcels.chain(large).chain(failures).collect())
}
