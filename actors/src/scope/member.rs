//! One resource of a scope, and the work on it that is not settled yet.

use std::sync::Arc;

use super::Outcome;
use super::underway::Underway;
use crate::broker::routes::Route;
use crate::pool::acquire::Site;
use crate::pool::held::{AnyHeld, Regime, Step};
use crate::tally::Op;
use crate::{Error, ErrorKind, Reply, Request, Result};

pub(super) struct Member {
    pub(super) route: Route,
    /// Every way in which the scope has addressed it.
    pub(super) targets: Vec<Box<str>>,
    pub(super) regime: Regime,
    pub(super) work: Work,
    /// Earlier work was committed, or may have been.
    has_settled: bool,
    seat: Seat,
}

enum Seat {
    Empty,
    Free(Box<dyn AnyHeld>),
    Busy(Op, Underway),
}

#[derive(Default)]
pub(super) struct Work {
    /// How many of the scope's requests came before the first of these.
    pub(super) since: Option<u64>,
    pub(super) read: bool,
    pub(super) wrote: bool,
    /// The ids of the bursts that have not yet handed out all that their gets have read.
    pub(super) unread: Vec<u64>,
    /// A burst of such a get was not delivered, so the get must never be committed.
    pub(super) spoiled: bool,
    /// A part of it may have been committed behind the scope's back.
    in_doubt: bool,
    /// Known once the work is committed, or in doubt. Work without one is rolled back.
    pub(super) outcome: Option<Outcome>,
}

impl Work {
    pub(super) fn is_some(&self) -> bool {
        self.read || self.wrote
    }

    /// Whether it is the source of bursts, and must be left out when the others are settled.
    pub(super) fn is_pending(&self) -> bool {
        (!self.unread.is_empty() || self.spoiled) && !self.wrote
    }
}

impl Member {
    pub(super) fn new(route: Route, target: &str, regime: Regime) -> Self {
        Self {
            route,
            targets: vec![target.into()],
            regime,
            work: Work::default(),
            has_settled: false,
            seat: Seat::Empty,
        }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        self.route.pool().name()
    }

    /// Whether its gets are consumed by the acknowledgement rather than by the commit.
    pub(super) fn acknowledges(&self) -> bool {
        self.route.pool().acknowledges()
    }

    pub(super) fn may_have_taken_effect(&self) -> bool {
        self.has_settled || self.work.outcome.is_some()
    }

    /// Starts afresh, once the work is committed or rolled back.
    pub(super) fn forget(&mut self) {
        self.has_settled = self.may_have_taken_effect();
        self.work = Work::default();
    }

    /// The connection, once [`finish`](Self::finish) has freed it.
    pub(super) fn held(&mut self) -> &mut dyn AnyHeld {
        if !matches!(self.seat, Seat::Free(_)) {
            self.seat = Seat::Free(self.route.pool().clone().hold(self.regime));
        }
        match &mut self.seat {
            Seat::Free(held) => &mut **held,
            _ => unreachable!("seated just now"),
        }
    }

    /// Starts a request, once [`finish`](Self::finish) has freed the connection.
    pub(super) fn start(&mut self, op: Op, site: Site, request: Request) -> Reply {
        let mut held = match std::mem::replace(&mut self.seat, Seat::Empty) {
            Seat::Free(held) => held,
            _ => self.route.pool().clone().hold(self.regime),
        };
        // A request that is given up takes the connection along.
        self.work.in_doubt |= held.take_doubt();
        let (underway, reply) = Underway::new(held, op, site, request);
        self.seat = Seat::Busy(op, underway);
        reply
    }

    /// Whether a request is still waiting for its reply to be read.
    pub(super) fn is_streaming(&self) -> bool {
        matches!(&self.seat, Seat::Busy(_, underway) if !underway.has_ended())
    }

    /// Runs the last request to its end, and notes what it did.
    pub(super) async fn finish(&mut self) -> Result<()> {
        let (op, underway) = match std::mem::replace(&mut self.seat, Seat::Empty) {
            Seat::Busy(op, underway) => (op, underway),
            other => {
                self.seat = other;
                return Ok(());
            }
        };
        let (held, outcome) = underway.finish().await;
        self.seat = held.map_or(Seat::Empty, Seat::Free);
        match &outcome {
            Ok(()) => self.did(op),
            Err(error) if self.regime == Regime::Alone && !error.is_retry_safe() => {
                self.work.outcome = Some(Outcome::Unknown);
            }
            Err(_) => {}
        }
        outcome.map_err(|error| error.at(self.name()))
    }

    pub(super) fn did(&mut self, op: Op) {
        match op {
            Op::Get => self.work.read = true,
            Op::Put => self.work.wrote = true,
        }
        if self.regime == Regime::Alone {
            self.work.outcome.get_or_insert(Outcome::Committed);
        }
    }

    /// A failure to commit or acknowledge leaves the outcome in doubt, unless its kind says that
    /// nothing took effect.
    pub(super) async fn step(&mut self, step: Step) -> Result<()> {
        let outcome = self.held().step(step).await;
        let in_doubt = |error: &Error| {
            use ErrorKind::{Authentication, Connection, Overloaded, Request};
            !matches!(
                error.kind(),
                Request | Overloaded | Authentication | Connection
            )
        };
        let decides = match step {
            Step::Commit => true,
            Step::Acknowledge => !self.work.wrote,
            _ => false,
        };
        match &outcome {
            Ok(()) if decides => self.work.outcome = Some(Outcome::Committed),
            Err(error) if decides && in_doubt(error) => self.work.outcome = Some(Outcome::Unknown),
            _ => {}
        }
        outcome.map_err(|error| error.at(self.name()))
    }

    /// Rolls back what is open. A request that is still running is given up with its connection.
    pub(super) async fn roll_back(&mut self) -> Result<()> {
        if let Seat::Busy(_, underway) = &self.seat
            && !underway.has_ended()
        {
            // Without a transaction, a queue's get takes effect when its reply has been drained.
            match self.regime == Regime::Alone && self.route.pool().is_queue() {
                true if underway.is_drained() => self.work.outcome = Some(Outcome::Unknown),
                true => {}
                false => self.did(Op::Get),
            }
            self.seat = Seat::Empty;
        }
        let _ = self.finish().await;
        let outcome = match self.held().is_in_transaction() {
            true => self.step(Step::Rollback).await,
            false => Ok(()),
        };
        if self.held().take_doubt() || self.work.in_doubt {
            self.work.outcome.get_or_insert(Outcome::Unknown);
        }
        outcome
    }
}
