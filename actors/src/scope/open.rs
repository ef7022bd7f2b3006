//! A scope that is still open: its members, and what a request or a failure does to them.

use std::borrow::Cow;
use std::sync::Arc;

use super::member::Member;
use super::{OnFailure, Outcome, Settle, TransactionLevel, settling};
use crate::pool::acquire::{Site, Terms};
use crate::pool::held::Regime;
use crate::tally::Op;
use crate::{Broker, Error, ErrorKind, Reply, Request, Result};

#[derive(Debug, Default)]
pub(super) struct Rules {
    pub(super) settle: Settle,
    pub(super) on_failure: OnFailure,
    pub(super) needs_transactions: bool,
    pub(super) label: Option<Cow<'static, str>>,
}

impl Rules {
    /// For a connection that no request asks for.
    pub(super) fn terms(&self) -> Terms {
        let label = self.label.clone();
        Terms {
            label,
            ..Terms::default()
        }
    }
}

pub(super) struct Open {
    pub(super) broker: Broker,
    pub(super) rules: Rules,
    pub(super) members: Vec<Member>,
    /// The members were named up front, and no other may join.
    pub(super) reserved: bool,
    requests: u64,
}

impl Open {
    pub(super) fn new(broker: Broker) -> Self {
        Self {
            broker,
            rules: Rules::default(),
            members: Vec::new(),
            reserved: false,
            requests: 0,
        }
    }

    /// The index of the target's member, which is added at its first mention.
    pub(super) async fn member(&mut self, target: &str) -> Result<usize> {
        let named = |member: &Member| member.targets.iter().any(|known| **known == *target);
        if let Some(index) = self.members.iter().position(named) {
            return Ok(index);
        }
        let route = self.broker.route(target).await?;
        let pool = route.pool();
        let same = |member: &Member| Arc::ptr_eq(member.route.pool(), pool);
        if let Some(index) = self.members.iter().position(same) {
            self.members[index].targets.push(target.into());
            return Ok(index);
        }
        if self.reserved {
            let message = "it is not among the resources that this scope has reserved";
            return Err(Error::new(ErrorKind::Request, message).at(pool.name()));
        }
        let regime = match (pool.transaction_level(), self.rules.settle) {
            (TransactionLevel::None, _) if self.rules.needs_transactions => {
                let message = format!(
                    "the scope insists on transactions, and this `{}` resource has none",
                    pool.type_name()
                );
                return Err(Error::new(ErrorKind::Unsupported, message).at(pool.name()));
            }
            (TransactionLevel::None, _) | (_, Settle::Request) => Regime::Alone,
            _ if self.rules.on_failure == OnFailure::Keep => Regime::Marked,
            _ => Regime::Together,
        };
        self.members.push(Member::new(route, target, regime));
        Ok(self.members.len() - 1)
    }

    /// The target's member, with its connection free and a request counted against it.
    async fn turn_to(&mut self, target: &str) -> Result<&mut Member> {
        let index = self.member(target).await?;
        self.members[index].finish().await?;
        if self.members[index].work.spoiled {
            self.members[index].roll_back().await?;
            self.members[index].forget();
        }
        if self.rules.settle == Settle::Request {
            settling::forget(&mut self.due());
        }
        self.requests += 1;
        let member = &mut self.members[index];
        member.work.since.get_or_insert(self.requests);
        Ok(member)
    }

    pub(super) async fn exchange(
        &mut self,
        op: Op,
        site: Site,
        target: &str,
        mut request: Request,
    ) -> Result<Reply> {
        request.terms.label = request.terms.label.or_else(|| self.rules.label.clone());
        tokio::task::coop::consume_budget().await;
        let member = self.turn_to(target).await?;
        let reply = member.start(op, site, request).start().await;
        if !member.is_streaming() {
            member.finish().await?;
        }
        reply
    }

    /// Leases the target's connection for the caller to use as it likes.
    pub(super) async fn take(&mut self, site: Site, target: &str) -> Result<()> {
        let terms = self.rules.terms();
        let member = self.turn_to(target).await?;
        let taken = member.held().take(site, terms).await;
        taken.map_err(|error| error.at(member.name()))?;
        member.did(Op::Get);
        member.did(Op::Put);
        Ok(())
    }

    /// Finds a get that has failed since its reply was handed over.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        for member in self.members.iter_mut().filter(|one| !one.is_streaming()) {
            member.finish().await?;
        }
        Ok(())
    }

    /// Runs the requests to their ends, except where bursts are still handing a reply out.
    pub(super) async fn finish(&mut self) -> Result<()> {
        for member in self.due() {
            member.finish().await?;
        }
        Ok(())
    }

    /// Commits what [`finish`](Self::finish) has finished.
    pub(super) async fn commit(&mut self) -> Result<()> {
        let on_failure = self.rules.on_failure;
        let due = &mut self.due();
        let Err(error) = settling::commit(due, on_failure).await else {
            let _ = settling::roll_back(due).await;
            settling::forget(due);
            return Ok(());
        };
        let members = &mut self.all();
        let _ = settling::roll_back(members).await;
        // The outcomes say whether it is safe, whatever the adapter made of its own part.
        let error = error.context("the commit failed").with_retry_safe(true);
        Err(settling::report(error, members))
    }

    pub(super) async fn roll_back(&mut self) -> Result<()> {
        let members = &mut self.all();
        let outcome = settling::roll_back(members).await;
        let in_doubt = |member: &&mut Member| member.work.outcome == Some(Outcome::Unknown);
        match members.iter().any(in_doubt) {
            true => {
                let message = "a part of the work may have been committed before the rollback";
                let error = (outcome.err())
                    .unwrap_or_else(|| Error::new(ErrorKind::OutcomeUnknown, message));
                Err(settling::report(error, members))
            }
            false => outcome,
        }
    }

    /// Settles the work as the rules say for a failure. Gives the error with the outcomes, and
    /// whether the scope can go on.
    pub(super) async fn fail(&mut self, error: Error) -> (Error, bool) {
        let on_failure = self.rules.on_failure;
        let members = &mut self.all();
        // Its bursts go on, as they would if its reply had been small enough to end at once.
        members.retain_mut(|member| {
            let goes_on = on_failure == OnFailure::Keep && member.is_streaming();
            member.work.spoiled = goes_on && member.work.is_pending();
            !member.work.spoiled
        });
        let goes_on = match on_failure {
            OnFailure::Keep => settling::keep(members).await,
            OnFailure::RollBack => {
                let _ = settling::roll_back(members).await;
                false
            }
        };
        let error = settling::report(error, members);
        settling::forget(members);
        (error, goes_on)
    }

    fn all(&mut self) -> Vec<&mut Member> {
        self.members.iter_mut().collect()
    }

    fn due(&mut self) -> Vec<&mut Member> {
        let due = |member: &&mut Member| !member.work.is_pending();
        self.members.iter_mut().filter(due).collect()
    }
}
