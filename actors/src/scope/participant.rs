//! One resource of a scope, and the work on it that is not settled yet.

use std::borrow::Cow;
use std::sync::Arc;

use super::connection::{ScopeConnection, Terms, TransactionMode};
use super::running::RunningRequest;
use crate::contract::adapter::erased::TransactionCall;
use crate::contract::data::request::Op;
use crate::contract::wait::{CallSite, WaitOptions};
use crate::pool::handle::Route;
use crate::{Error, ErrorKind, Outcome, Reply, Request, Result};

pub(super) struct Participant {
    pub(super) route: Route,
    /// Every way in which the scope has addressed it.
    pub(super) targets: Vec<Box<str>>,
    pub(super) mode: TransactionMode,
    terms: Terms,
    pub(super) work: Work,
    /// Earlier work was committed, or may have been.
    has_settled: bool,
    usage: ConnectionUse,
}

enum ConnectionUse {
    Empty,
    Free(Box<ScopeConnection>),
    /// With the id of the bursts whose get it is.
    Busy(Op, Option<u64>, RunningRequest),
}

#[derive(Default)]
pub(super) struct Work {
    /// How many of the scope's requests came before the first of these.
    pub(super) since: Option<u64>,
    pub(super) read: bool,
    pub(super) wrote: bool,
    /// A get has deleted or updated rows, which the commit makes last.
    pub(super) took: bool,
    /// The ids of the bursts whose gets have done so.
    taking: Vec<u64>,
    /// The ids of the bursts that have not yet handed out all that their gets have read.
    pub(super) unread: Vec<u64>,
    /// A burst of such a get was not delivered, so the get must never be committed.
    pub(super) undelivered: bool,
    /// A part of it may have been committed behind the scope's back.
    in_doubt: bool,
    /// Known once the work is committed, or in doubt. Work without one is rolled back.
    pub(super) outcome: Option<Outcome>,
}

impl Work {
    pub(super) fn is_some(&self) -> bool {
        self.read || self.wrote
    }

    /// Whether its puts cannot be committed without the rows that its gets took.
    pub(super) fn took_and_wrote(&self) -> bool {
        self.took && self.wrote
    }

    /// Whether a commit would take away rows that bursts have not handed out.
    pub(super) fn has_taken_unread_rows(&self) -> bool {
        self.taking.iter().any(|id| self.unread.contains(id))
    }

    /// Whether it is the source of bursts, and must be left out when the others are settled.
    pub(super) fn has_unread_bursts(&self) -> bool {
        (!self.unread.is_empty() || self.undelivered) && !self.wrote
    }
}

impl Participant {
    pub(super) fn new(route: Route, target: &str, mode: TransactionMode, terms: Terms) -> Self {
        Self {
            route,
            targets: vec![target.into()],
            mode,
            terms,
            work: Work::default(),
            has_settled: false,
            usage: ConnectionUse::Empty,
        }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.route.pool().name
    }

    /// Whether its gets are consumed by the acknowledgement rather than by the commit.
    pub(super) fn acknowledges(&self) -> bool {
        self.route.pool().spec().acknowledges() == Some(true)
    }

    pub(super) fn may_have_taken_effect(&self) -> bool {
        self.has_settled || self.work.outcome.is_some()
    }

    /// Starts afresh, once the work is committed or rolled back.
    pub(super) fn forget(&mut self) {
        self.has_settled = self.may_have_taken_effect();
        self.work = Work::default();
    }

    fn new_connection(&self) -> Box<ScopeConnection> {
        ScopeConnection::new(self.route.pool().clone(), self.mode, self.terms.clone())
    }

    /// The connection, once [`finish`](Self::finish) has freed it.
    pub(super) fn connection(&mut self) -> &mut ScopeConnection {
        if !matches!(self.usage, ConnectionUse::Free(_)) {
            self.usage = ConnectionUse::Free(self.new_connection());
        }
        match &mut self.usage {
            ConnectionUse::Free(connection) => connection,
            _ => unreachable!("set just now"),
        }
    }

    /// Takes the connection without a request.
    pub(super) async fn acquire(
        &mut self,
        site: CallSite,
        label: Option<Cow<'static, str>>,
    ) -> Result<()> {
        let wait_options = WaitOptions {
            label,
            deadline: self.terms.deadline,
            ..WaitOptions::default()
        };
        let taken = self.connection().acquire(site, &wait_options).await;
        taken.map_err(|error| error.at(self.name()))
    }

    /// Starts a request, once [`finish`](Self::finish) has freed the connection.
    pub(super) fn start(&mut self, op: Op, site: CallSite, request: Request) -> Reply {
        let mut connection = match std::mem::replace(&mut self.usage, ConnectionUse::Empty) {
            ConnectionUse::Free(connection) => connection,
            _ => self.new_connection(),
        };
        // A request that is given up takes the connection along.
        self.work.in_doubt |= connection.take_doubt();
        let bursts = request.bursts;
        let (running, reply) = RunningRequest::new(connection, op, site, request);
        self.usage = ConnectionUse::Busy(op, bursts, running);
        reply
    }

    /// Whether a request is still waiting for its reply to be read.
    pub(super) fn is_streaming(&self) -> bool {
        matches!(&self.usage, ConnectionUse::Busy(_, _, running) if !running.has_ended())
    }

    /// Runs the last request to its end, and notes what it did.
    pub(super) async fn finish(&mut self) -> Result<()> {
        let (op, bursts, running) = match std::mem::replace(&mut self.usage, ConnectionUse::Empty) {
            ConnectionUse::Busy(op, bursts, running) => (op, bursts, running),
            other => {
                self.usage = other;
                return Ok(());
            }
        };
        let (connection, outcome) = running.finish().await;
        if outcome.is_ok() && connection.as_ref().is_some_and(|one| one.has_taken) {
            self.work.took = true;
            self.work.taking.extend(bursts);
        }
        self.usage = connection.map_or(ConnectionUse::Empty, ConnectionUse::Free);
        match &outcome {
            Ok(()) => self.did(op),
            Err(error) if self.mode == TransactionMode::None && !error.is_retry_safe() => {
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
        if self.mode == TransactionMode::None {
            self.work.outcome.get_or_insert(Outcome::Committed);
        }
    }

    /// A failure to commit or acknowledge leaves the outcome in doubt, unless its kind says that
    /// nothing took effect.
    pub(super) async fn call(&mut self, call: TransactionCall) -> Result<()> {
        let outcome = self.connection().call(call).await;
        let in_doubt = |error: &Error| {
            use ErrorKind::{Authentication, Connection, Overloaded, Request};
            !matches!(
                error.kind(),
                Request | Overloaded | Authentication | Connection
            )
        };
        let decides = match call {
            TransactionCall::Commit => true,
            TransactionCall::Acknowledge => !self.work.wrote,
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
        if let ConnectionUse::Busy(_, _, running) = &self.usage
            && !running.has_ended()
        {
            // Without a transaction, a queue's get takes effect when its reply has been drained.
            match self.mode == TransactionMode::None
                && self.route.pool().adapter.description().model.get_consumes()
            {
                true if running.is_drained() => self.work.outcome = Some(Outcome::Unknown),
                true => {}
                false => self.did(Op::Get),
            }
            self.usage = ConnectionUse::Empty;
        }
        let _ = self.finish().await;
        let outcome = match self.connection().is_in_transaction() {
            true => self.call(TransactionCall::Rollback).await,
            false => Ok(()),
        };
        if self.connection().take_doubt() || self.work.in_doubt {
            self.work.outcome.get_or_insert(Outcome::Unknown);
        }
        outcome
    }
}
