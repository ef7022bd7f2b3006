//! One batch's way through the step and the service to the destination and the failure store.

mod failures;
mod group;
mod newer;

use std::ops::Range;

use self::failures::{kept, unstored};
use self::group::Sent;
use super::batch::Batch;
use super::bisect::Bisect;
use super::diagnosis::Diagnosis;
use super::failure::Failure;
use super::id::Id;
use super::parcel::Stage;
use super::running::guarded;
use super::sink::Sink;
use super::waits::{Halt, may_pass};
use super::worker::Worker;
use super::{Counts, Decision, Next, Parcel, Put, Step, about, refused, scope_of};
use crate::adapter::Model;
use crate::{Cause, Error, Outcome, Reply, Result, Scope};

/// Freeing this many parcels takes long enough for the destination not to wait for it.
const FREED_ASIDE: usize = 1000;

/// How far the replies of `through` for one batch may exceed `batch_bytes`. The batch is put as
/// one, so they are all held.
const MOST_GROWTH: usize = 256 << 20;

pub(super) enum Delivered {
    /// Each record is at the destination or in the failure store.
    Yes { ids: Vec<Id> },
    /// By the step's decision.
    RolledBack,
    /// An outage broke a stream off, or another run has gone on. The batch must be read again.
    Interrupted,
}

pub(super) struct Delivery<'w, 'a, S> {
    worker: &'w mut Worker<'a, S>,
    counts: Counts,
    failures: Vec<Failure>,
    /// Whether the step has agreed to commit.
    is_approved: bool,
    /// Whether the failure store has shown that it takes entries.
    has_store: bool,
    /// The group whose last try was followed by an outage.
    felled: Option<Range<usize>>,
}

impl<'w, 'a, S: Step> Delivery<'w, 'a, S> {
    pub(super) async fn run(
        worker: &'w mut Worker<'a, S>,
        mut batch: Batch<'_>,
    ) -> Result<Delivered, Halt> {
        let mut delivery = Self {
            worker,
            counts: Counts {
                read: batch.len() as u64,
                ..Counts::default()
            },
            failures: Vec::new(),
            is_approved: batch.len() == 0,
            has_store: false,
            felled: None,
        };
        let outcome = match batch.large.take() {
            Some((file, like)) => delivery.stream(file, &like).await,
            None => delivery.deliver(batch.parcels, batch.failures).await,
        };
        let has_failed = matches!(outcome, Err(Halt::Failed(_)));
        if matches!(outcome, Ok(Delivered::Yes { .. }))
            || has_failed
            || delivery.counts.delivered > 0
        {
            delivery.worker.board.count(delivery.counts);
        }
        outcome
    }

    async fn deliver(
        &mut self,
        mut parcels: Vec<Parcel>,
        unreadable: Vec<Failure>,
    ) -> Result<Delivered, Halt> {
        let plan = self.worker.plan;
        for failure in unreadable {
            self.fail(failure).await?;
        }
        if S::PROCESSES {
            parcels = self.transform(parcels, Stage::Step, None).await?;
        }
        if let Some(service) = &plan.through {
            parcels = self
                .transform(parcels, Stage::Through, Some(service))
                .await?;
        }
        let turn = self.begin_turn(&mut parcels).await?;
        if let Some(unfinished) = self.put(&parcels).await? {
            return Ok(unfinished);
        }
        self.end_turn(turn, &parcels).await?;
        if !self.approve(0).await {
            return Ok(Delivered::RolledBack);
        }
        let mut ids = self.identify_failures();
        if let (Some(store), [first, ..]) = (&plan.failed, &self.failures[..]) {
            self.counts.failed += self.failures.len() as u64;
            let stored = store
                .keep(self.worker.broker, &self.worker.flow.name, &self.failures)
                .await;
            stored.map_err(|error| kept(first, &unstored(error)))?;
            self.worker.board.stored(&self.failures);
            if !self.settle_failures(&ids).await {
                return Ok(Delivered::Interrupted);
            }
        }
        ids.extend(parcels.iter().map(|parcel| parcel.id));
        if parcels.len() >= FREED_ASIDE {
            tokio::task::spawn_blocking(|| drop(parcels));
        }
        Ok(Delivered::Yes { ids })
    }

    /// Passes each parcel through `service`, or else the step.
    async fn transform(
        &mut self,
        parcels: Vec<Parcel>,
        stage: Stage,
        service: Option<&Sink>,
    ) -> Result<Vec<Parcel>, Halt> {
        let singly = (0..parcels.len()).map(|at| at..at + 1);
        let mut bisect = Bisect::new(singly, self.worker.flow.attempts);
        let mut outputs = vec![Vec::new(); parcels.len()];
        let (mut held, ceiling) = (0, self.worker.flow.batch_bytes + MOST_GROWTH);
        while let Some(Range { start: at, .. }) = bisect.next() {
            let parcel = &parcels[at];
            if parcel.stage > stage {
                // It has been here before it failed, and keeps the id that it left with.
                outputs[at].push(parcel.clone());
                bisect.pass();
                continue;
            }
            let outcome = match service {
                Some(service) => service.ask(self.worker.broker, parcel).await,
                None => guarded(async { self.worker.step.process(parcel.clone()).await }).await,
            };
            match outcome {
                Ok(output) => {
                    if service.is_some() {
                        held += output.parcels.iter().map(Parcel::size).sum::<usize>();
                    }
                    if held > ceiling {
                        return Err(Halt::from(refused(format!(
                            "the replies of `through` for one batch take more than {} MiB; lower `batch`",
                            ceiling >> 20
                        ))));
                    }
                    bisect.pass();
                    self.worker.waits.clear();
                    self.obey(output.next);
                    self.counts.dropped += u64::from(output.parcels.is_empty());
                    let parts = output.parcels.into_iter().enumerate();
                    let part = |(nth, one): (_, Parcel)| one.part_of(parcel, nth);
                    outputs[at] = parts.map(part).collect();
                }
                Err(error) => {
                    self.judge(&mut bisect, &parcels, stage, service, error)
                        .await?
                }
            }
        }
        Ok(outputs.into_iter().flatten().collect())
    }

    /// Gives what has become of the batch, unless it has been put.
    async fn put(&mut self, parcels: &[Parcel]) -> Result<Option<Delivered>, Halt> {
        let to = &self.worker.plan.to;
        let mut bisect = Bisect::new(to.groups(parcels.len()), self.worker.flow.attempts);
        let mut is_probed = false;
        while let Some(range) = bisect.next() {
            let group = &parcels[range];
            let is_whole = group.len() == parcels.len() && self.failures.is_empty();
            let error = match self.send(group, is_whole).await? {
                Sent::Committed => {
                    bisect.pass();
                    continue;
                }
                Sent::Not(outcome) => return Ok(Some(outcome)),
                Sent::Failed(error) => error,
            };
            let stored = error.stored().iter().filter_map(|nth| nth.checked_sub(1));
            let stored =
                Vec::from_iter(stored.map(|at| at as usize).filter(|at| *at < group.len()));
            if !stored.is_empty() {
                self.counts.delivered += stored.len() as u64;
                bisect.pass_part(&stored);
                continue;
            }
            if Diagnosis::of(&error, true) == Diagnosis::Refused && !is_probed {
                // A table or a queue that is not there is no fault of the records.
                match to.probe(self.scope(), group).await {
                    Err(error) if !may_pass(&error) => return Err(error.into()),
                    probed => is_probed = probed.is_ok(),
                }
                // Nothing of a batch that cannot be settled should land, to land again later.
                if to.is_transactional
                    && let Err(why) = self.reach_store().await
                {
                    let (at, reason) = self.first_refused(group, error).await;
                    return Err(
                        self.stop_at(&Failure::new(group[at].clone(), Stage::To, reason), &why)
                    );
                }
            }
            self.judge(&mut bisect, parcels, Stage::To, Some(to), error)
                .await?;
        }
        Ok(None)
    }

    async fn stream(&mut self, file: Reply, like: &Parcel) -> Result<Delivered, Halt> {
        let to = &self.worker.plan.to;
        let mut scope = self.scope();
        let put = to.put_stream(&mut scope, like, file).await;
        match self.commit(scope, &[], put).await {
            Ok(true) if self.approve(0).await => Ok(Delivered::Yes { ids: Vec::new() }),
            Ok(_) => Ok(Delivered::RolledBack),
            Err(error) if Diagnosis::of(&error, true).may_pass() => {
                let Worker {
                    source,
                    waits,
                    broker,
                    streams_broken,
                    flow,
                    ..
                } = self.worker;
                source.give_back().await;
                if error.retry_after().is_some() || waits.until_up(broker, &to.end.resource).await?
                {
                    *streams_broken += u32::from(Diagnosis::of(&error, true) == Diagnosis::Unclear);
                    if *streams_broken >= flow.attempts {
                        return Err(about(like.origin(), error).into());
                    }
                    waits.back_off(error).await?;
                }
                Ok(Delivered::Interrupted)
            }
            Err(error) => {
                self.counts.failed += 1;
                let subject = format!("{}, which is too large for `failed`", like.origin());
                Err(about(subject, error).into())
            }
        }
    }

    fn scope(&self) -> Scope {
        scope_of(self.worker.broker, &self.worker.flow.name)
    }

    /// Commits a put that has succeeded. Gives false if the step has had it rolled back.
    async fn commit(&mut self, scope: Scope, parcels: &[Parcel], put: Result<()>) -> Result<bool> {
        let put = put.map_err(|error| self.if_rows_stay(error));
        self.tell(parcels, put).await?;
        let count = parcels.len().max(1) as u64;
        if self.worker.plan.to.is_transactional && !self.approve(count).await {
            // A rollback that is not confirmed closes the connection, which rolls back too.
            let _ = scope.rollback().await;
            return Ok(false);
        }
        if let Err(error) = scope.commit().await {
            self.tell(parcels, Err(error)).await?;
        }
        self.counts.delivered += count;
        self.worker.waits.clear();
        Ok(true)
    }

    /// Makes a database's refusal final if the rollback has left rows, which another try would repeat.
    fn if_rows_stay(&self, error: Error) -> Error {
        let to = &self.worker.plan.to;
        let is_refusal = matches!(to.model, Model::Tables(_))
            && error.code().is_some()
            && Diagnosis::of(&error, true) != Diagnosis::Outage;
        let may_stay = error.outcomes().iter().any(|one| one.1 == Outcome::Unknown);
        if !(to.is_transactional && is_refusal && may_stay) {
            return error;
        }
        let subject = "the destination could not roll the batch back, so its first rows may stay";
        about(subject, error).with_cause(Cause::EveryRecord)
    }

    async fn tell(&mut self, parcels: &[Parcel], outcome: Result<()>) -> Result<()> {
        let error = outcome.as_ref().err();
        let next = self.worker.step.after_put(Put { parcels, error }).await;
        self.obey(next);
        outcome
    }

    fn obey(&mut self, next: Next) {
        if next == Next::Stop {
            self.worker.next = next;
        }
    }

    /// Asks the step, unless it has agreed already. `uncommitted` parcels wait for the answer.
    async fn approve(&mut self, uncommitted: u64) -> bool {
        if !self.is_approved {
            let mut counts = self.counts;
            counts.delivered += uncommitted;
            counts.failed += self.failures.len() as u64;
            match self.worker.step.before_commit(counts).await {
                Decision::Commit => self.is_approved = true,
                Decision::RollBack => {}
                Decision::RollBackAndStop => self.obey(Next::Stop),
            }
        }
        self.is_approved
    }
}
