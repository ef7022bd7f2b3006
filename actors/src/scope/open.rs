//! A scope that is still open: its participants, and what a request or a failure does to them.

use std::borrow::Cow;
use std::sync::Arc;

use tokio::time::Instant;

use super::connection::{Terms, TransactionMode};
use super::participant::Participant;
use super::settling;
use crate::adapter::{Model, TransactionOptions};
use crate::contract::data::request::Op;
use crate::contract::wait::{CallSite, Freshness};
use crate::time::earliest;
use crate::{
    Broker, Error, ErrorKind, OnFailure, Outcome, Reply, Request, Result, Settle, TransactionLevel,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub(super) settle: Settle,
    pub(super) on_failure: OnFailure,
    pub(super) needs_transactions: bool,
    pub(super) label: Option<Cow<'static, str>>,
    pub(super) deadline: Option<Instant>,
    pub(super) freshness: Freshness,
    pub(super) transaction: Arc<TransactionOptions>,
}

impl Options {
    pub(super) fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|end| end <= Instant::now())
    }
}

pub(super) struct OpenScope {
    pub(super) broker: Broker,
    pub(super) options: Options,
    pub(super) participants: Vec<Participant>,
    /// The participants were named up front, and no other may join.
    pub(super) reserved: bool,
    requests: u64,
}

impl OpenScope {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            broker,
            options: Options::default(),
            participants: Vec::new(),
            reserved: false,
            requests: 0,
        }
    }

    /// The index of the target's participant, which is added at its first mention.
    pub(super) async fn participant(&mut self, target: &str) -> Result<usize> {
        let named =
            |participant: &Participant| participant.targets.iter().any(|known| **known == *target);
        if let Some(index) = self.participants.iter().position(named) {
            return Ok(index);
        }
        let route = self.broker.route(target).await?;
        let pool = route.pool();
        let same = |participant: &Participant| Arc::ptr_eq(participant.route.pool(), pool);
        if let Some(index) = self.participants.iter().position(same) {
            self.participants[index].targets.push(target.into());
            return Ok(index);
        }
        if self.reserved {
            let message = "it is not among the resources that this scope has reserved";
            return Err(Error::new(ErrorKind::Request, message).at(&pool.name));
        }
        let mode = match (pool.spec().transaction_level(), self.options.settle) {
            (TransactionLevel::None, _) if self.options.needs_transactions => {
                let message = format!(
                    "the scope insists on transactions, and this `{}` resource has none",
                    pool.adapter.name()
                );
                return Err(Error::new(ErrorKind::Unsupported, message).at(&pool.name));
            }
            (TransactionLevel::None, _) | (_, Settle::Request) => TransactionMode::None,
            _ if self.options.on_failure == OnFailure::Keep => TransactionMode::Savepoints,
            _ => TransactionMode::Plain,
        };
        let transaction = Some(&self.options.transaction).filter(|options| {
            let may_be_sql = match pool.adapter.description().model {
                Model::Tables(_) => true,
                Model::Other => mode != TransactionMode::None,
                _ => false,
            };
            may_be_sql && ***options != TransactionOptions::default()
        });
        let needs_one = |options: &Arc<TransactionOptions>| {
            options.isolation.is_some() || !options.settings.is_empty()
        };
        if mode == TransactionMode::None && transaction.is_some_and(needs_one) {
            let message = "an isolation level or a setting needs a transaction, and the scope begins none here";
            return Err(Error::new(ErrorKind::Unsupported, message).at(&pool.name));
        }
        let terms = Terms {
            transaction: transaction.cloned(),
            deadline: self.options.deadline,
            freshness: self.options.freshness,
        };
        self.participants
            .push(Participant::new(route, target, mode, terms));
        Ok(self.participants.len() - 1)
    }

    /// The index of the target's participant, with its connection free and a request counted
    /// against it.
    async fn prepare(&mut self, target: &str) -> Result<usize> {
        let index = self.participant(target).await?;
        self.participants[index].finish().await?;
        if self.participants[index].work.undelivered {
            self.participants[index].roll_back().await?;
            self.participants[index].forget();
        }
        if self.options.settle == Settle::Request {
            settling::forget(&mut self.due());
        }
        self.requests += 1;
        (self.participants[index].work.since).get_or_insert(self.requests);
        Ok(index)
    }

    /// Whether it might, by the order of their first requests.
    fn commits_before_a_database(&self, index: usize) -> bool {
        let since = self.participants[index].work.since;
        self.participants.iter().any(|other| {
            (other.work.since.is_some() && other.work.since < since)
                && (other.mode != TransactionMode::None && !other.acknowledges())
        })
    }

    pub(super) async fn exchange(
        &mut self,
        op: Op,
        site: CallSite,
        target: &str,
        mut request: Request,
    ) -> Result<Reply> {
        if request.wait_options.label.is_none() {
            request.wait_options.label = self.options.label.clone();
        }
        tokio::task::coop::consume_budget().await;
        let index = self.prepare(target).await?;
        self.participants[index]
            .route
            .pool()
            .give_deadline(&mut request);
        let deadline = &mut request.wait_options.deadline;
        *deadline = earliest([*deadline, self.options.deadline]);
        match (self.options.freshness, request.freshness) {
            (Freshness::Latest, _) => {}
            (Freshness::After(has), Freshness::After(needs)) if has >= needs => {}
            (_, Freshness::After(_)) => {
                let message =
                    "the scope's server may lack that write; give the scope `read_only_after`";
                return Err(Error::new(ErrorKind::Request, message));
            }
            (freshness, _) => request.freshness = freshness,
        }
        request.is_watched = request.bursts.is_some()
            || self.options.on_failure == OnFailure::Keep
            || self.commits_before_a_database(index);
        let participant = &mut self.participants[index];
        let reply = participant.start(op, site, request).start().await;
        if !participant.is_streaming() {
            participant.finish().await?;
        }
        reply
    }

    /// Leases the target's connection for the caller to use as it likes.
    pub(super) async fn acquire(&mut self, site: CallSite, target: &str) -> Result<()> {
        let label = self.options.label.clone();
        let index = self.prepare(target).await?;
        let participant = &mut self.participants[index];
        participant.acquire(site, label).await?;
        participant.did(Op::Get);
        participant.did(Op::Put);
        Ok(())
    }

    /// Finds a get that has failed since its reply was handed over.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        for participant in self
            .participants
            .iter_mut()
            .filter(|one| !one.is_streaming())
        {
            participant.finish().await?;
        }
        Ok(())
    }

    /// Runs the requests to their ends, except where bursts are still handing a reply out, and
    /// refuses a commit that could lose rows.
    pub(super) async fn finish(&mut self) -> Result<()> {
        let mut due = self.due();
        for participant in &mut due {
            participant.finish().await?;
        }
        settling::check(&due)
    }

    /// Commits what [`finish`](Self::finish) has finished.
    pub(super) async fn commit(&mut self) -> Result<()> {
        let on_failure = self.options.on_failure;
        let due = &mut self.due();
        let Err(error) = settling::commit(due, on_failure).await else {
            let _ = settling::roll_back(due).await;
            settling::forget(due);
            return Ok(());
        };
        let participants = &mut self.all();
        let _ = settling::roll_back(participants).await;
        // The outcomes say whether it is safe, whatever the adapter made of its own part.
        let error = error.context("the commit failed").with_retry_safe(true);
        Err(settling::report(error, participants))
    }

    pub(super) async fn roll_back(&mut self) -> Result<()> {
        let participants = &mut self.all();
        let outcome = settling::roll_back(participants).await;
        let in_doubt =
            |participant: &&mut Participant| participant.work.outcome == Some(Outcome::Unknown);
        match participants.iter().any(in_doubt) {
            true => {
                let message = "a part of the work may have been committed before the rollback";
                let error = (outcome.err())
                    .unwrap_or_else(|| Error::new(ErrorKind::OutcomeUnknown, message));
                Err(settling::report(error, participants))
            }
            false => outcome,
        }
    }

    /// Settles the work as the options say for a failure. Gives the error with the outcomes, and
    /// whether the scope can go on.
    pub(super) async fn fail(&mut self, error: Error) -> (Error, bool) {
        let on_failure = self.options.on_failure;
        let participants = &mut self.all();
        // Its bursts go on, as they would if its reply had been small enough to end at once.
        participants.retain_mut(|participant| {
            let goes_on = on_failure == OnFailure::Keep && participant.is_streaming();
            participant.work.undelivered = goes_on && participant.work.has_unread_bursts();
            !participant.work.undelivered
        });
        let goes_on = match on_failure {
            OnFailure::Keep => settling::keep(participants).await,
            OnFailure::RollBack => {
                let _ = settling::roll_back(participants).await;
                false
            }
        };
        let error = settling::report(error, participants);
        settling::forget(participants);
        (error, goes_on)
    }

    /// Rolls back, whatever the options say. Gives the error with the outcomes.
    pub(super) async fn give_up(&mut self, error: Error) -> Error {
        self.options.on_failure = OnFailure::RollBack;
        self.fail(error).await.0
    }

    fn all(&mut self) -> Vec<&mut Participant> {
        self.participants.iter_mut().collect()
    }

    fn due(&mut self) -> Vec<&mut Participant> {
        let due = |participant: &&mut Participant| !participant.work.has_unread_bursts();
        self.participants.iter_mut().filter(due).collect()
    }
}
