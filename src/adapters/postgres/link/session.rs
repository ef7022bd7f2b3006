//! The state of a session, as the messages in both directions show it.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use super::frame::{field, is_fatal, split_name};
use crate::adapter::{Condition, TransactionCounter};
use crate::adapters::postgres::cache::Generation;

/// The tag that stands for the start-up message, which has none.
pub(super) const STARTUP: u8 = 0;

/// They decide what a date in a statement's text means, which the server works out when it parses that.
const DATE_SETTINGS: [&[u8]; 3] = [b"TimeZone", b"DateStyle", b"IntervalStyle"];

/// The bodies of ParameterStatus messages.
pub(crate) type Reports = Arc<Vec<Vec<u8>>>;

#[derive(Default)]
pub(crate) struct Session {
    /// The requests whose ReadyForQuery has not come, oldest first.
    unanswered: VecDeque<Request>,
    /// How many requests have had their ReadyForQuery.
    pub(crate) answered: u64,
    /// What the messages since the last Sync add up to.
    unsynced: Request,
    copy: CopyIn,
    pub(super) in_transaction: bool,
    pub(super) transaction_end: TransactionEnd,
    /// The latest statement of the present request succeeded, and was no rollback.
    succeeded: bool,
    pub(super) broken: bool,
    /// A write was refused as read-only, and nobody has yet asked the server why.
    pub(crate) refused_write: bool,
    /// Since the last `BEGIN`, the server has reported a serialization failure or a deadlock.
    pub(crate) has_conflict: bool,
    /// The latest request was a simple query, whose copy ends without a Sync.
    is_simple: bool,
    /// How many requests that can take effect have been sent.
    pub(crate) executions: u64,
    /// What the server has last reported of each of the [`DATE_SETTINGS`].
    pub(crate) dates: [Vec<u8>; 3],
    /// The last report of every setting that the server reports.
    pub(crate) reports: Reports,
    /// A listener's client has the session. Its relay follows copies and knows its statements.
    pub(crate) is_relayed: bool,
    /// How many statements have succeeded.
    pub(crate) completions: u64,
    /// The server has said that it ends the session.
    pub(crate) is_over: bool,
    pub(super) key: (i32, i32),
    generation: Arc<Generation>,
    counter: TransactionCounter,
    /// Of the present transaction, once something has run in it.
    has_failed: Option<bool>,
    /// The numbers of the latest requests that are no caller's.
    uncounted: Range<u64>,
}

/// What has become of a transaction since it was last known to be open. It only ever grows.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TransactionEnd {
    #[default]
    Open,
    /// There was a rollback, which has the same tag if it only went back to a savepoint.
    Unsure,
    RolledBack,
    /// It was committed, or after its end something else was.
    Committed,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Request {
    /// It neither runs nor changes anything, so the next holder may queue behind it: the Close of
    /// a dropped statement, or a request that has already failed.
    #[default]
    Inert,
    /// As inert, and it ends the transaction. A dropped `Transaction` sends one.
    Rollback,
    /// It ends the transaction even if it fails.
    Commit,
    /// It runs a statement that was prepared earlier, and the server has yet to accept that.
    Bind,
    Other,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CopyIn {
    #[default]
    Off,
    /// The server waits for data, and has ignored the Sync that came with the request.
    Open,
    /// The next Sync takes the place of the ignored one.
    Ended,
}

pub(super) fn is_utc(zone: &[u8]) -> bool {
    matches!(zone, b"UTC" | b"Etc/UTC")
}

impl Session {
    pub(super) fn new(generation: Arc<Generation>, counter: TransactionCounter) -> Self {
        Self {
            generation,
            counter,
            ..Self::default()
        }
    }

    /// How many whole requests have been sent, which is the number of the next.
    pub(crate) fn requests(&self) -> u64 {
        self.answered + self.unanswered.len() as u64
    }

    /// Notes a message to the server. `head` is the beginning of its body.
    pub(super) fn sent(&mut self, tag: u8, head: &[u8]) {
        if matches!(tag, b'Q' | b'E') {
            self.is_simple = tag == b'Q';
        }
        match tag {
            STARTUP => self.unanswered.push_back(Request::Other),
            b'Q' | b'F' => {
                self.executions += 1;
                self.unanswered.push_back(match head {
                    b"ROLLBACK\0" => Request::Rollback,
                    b"COMMIT\0" => Request::Commit,
                    // A dropped savepoint. The transaction around it still counts as open.
                    [sql @ .., 0] if sql.starts_with(b"ROLLBACK TO ") && !sql.contains(&b';') => {
                        Request::Inert
                    }
                    _ => Request::Other,
                });
            }
            b'P' => self.unsynced = Request::Other,
            b'B' if self.unsynced == Request::Inert => self.unsynced = Request::Bind,
            b'E' => {
                self.executions += 1;
                if self.unsynced == Request::Inert {
                    self.unsynced = Request::Other;
                }
            }
            b'c' | b'f' if !self.is_relayed => {
                // The driver ends even a copy that never began, and then expects one answer to
                // what may get two.
                self.broken |= self.copy != CopyIn::Open;
                self.copy = if self.is_simple {
                    CopyIn::Off
                } else {
                    CopyIn::Ended
                };
            }
            b'S' if self.copy == CopyIn::Ended => self.copy = CopyIn::Off,
            b'S' => self.unanswered.push_back(take(&mut self.unsynced)),
            _ => {}
        }
    }

    /// Notes a message from the server.
    pub(super) fn received(&mut self, tag: u8, head: &[u8]) {
        self.follow_transaction(tag, head);
        self.count_transaction(tag, head);
        self.completions += u64::from(tag == b'C');
        match (tag, head) {
            (b'Z', status) => {
                self.broken |= self.unanswered.pop_front().is_none() || self.copy == CopyIn::Open;
                self.in_transaction = status != b"I";
                self.answered += 1;
            }
            (b'2', _) => {
                if let Some(request @ Request::Bind) = self.unanswered.front_mut() {
                    *request = Request::Other;
                }
            }
            // A later statement of the same request may fail, which makes that request inert.
            (b'C', b"BEGIN\0" | b"START TRANSACTION\0") => {
                (self.in_transaction, self.has_conflict) = (true, false)
            }
            (b'C', b"ALTER TABLE\0" | b"ALTER TYPE\0") => self.generation.advance(),
            (b'C', b"DISCARD ALL\0" | b"DEALLOCATE ALL\0") if !self.is_relayed => {
                self.lose_statements();
            }
            (b'E', fields) => self.failed(fields),
            (b'S', report) => self.note_setting(report),
            (b'G' | b'W', _) if !self.is_relayed => self.copy = CopyIn::Open,
            (b'K', key) => {
                if let ([process, secret], _) = key.as_chunks() {
                    self.key = (i32::from_be_bytes(*process), i32::from_be_bytes(*secret));
                }
            }
            _ => {}
        }
    }

    /// Notes the body of a ParameterStatus.
    pub(crate) fn note_setting(&mut self, report: &[u8]) {
        let (name, value) = split_name(report);
        if let Some(nth) = DATE_SETTINGS.iter().position(|known| *known == name) {
            self.dates[nth] = split_name(value).0.to_vec();
        }
        let whole = [name, b"\0", split_name(value).0, b"\0"].concat();
        let reports = Arc::make_mut(&mut self.reports);
        match reports.iter_mut().find(|old| split_name(old).0 == name) {
            Some(old) => *old = whole,
            None => reports.push(whole),
        }
    }

    fn follow_transaction(&mut self, tag: u8, head: &[u8]) {
        let (transaction_end, succeeded) = match (tag, head) {
            (b'C', b"COMMIT\0" | b"PREPARE TRANSACTION\0") => (TransactionEnd::Committed, true),
            (b'C', b"ROLLBACK\0") => (TransactionEnd::Unsure, false),
            (b'C', _) => (TransactionEnd::Open, true),
            (b'Z', b"I") if self.succeeded => (TransactionEnd::Committed, false),
            (b'Z', b"I") => (TransactionEnd::RolledBack, false),
            (b'Z' | b'E', _) => (TransactionEnd::Open, false),
            _ => return,
        };
        (self.transaction_end, self.succeeded) =
            (self.transaction_end.max(transaction_end), succeeded);
    }

    /// Says whether the requests that are sent from now on count in the metrics.
    pub(super) fn count(&mut self, counts: bool) {
        match counts {
            true => self.uncounted.end = self.requests(),
            false => self.uncounted = self.requests()..u64::MAX,
        }
    }

    /// One that has got over an error by a savepoint has not failed.
    fn count_transaction(&mut self, tag: u8, head: &[u8]) {
        match (tag, head, self.has_failed) {
            (b'E', ..) => self.has_failed = Some(true),
            (b'C', b"COMMIT\0", _) | (b'C', _, None) => self.has_failed = Some(false),
            (b'Z', b"I", Some(has_failed)) => {
                self.has_failed = None;
                if !self.uncounted.contains(&self.answered) {
                    self.counter.add(has_failed);
                }
            }
            _ => {}
        }
    }

    fn failed(&mut self, fields: &[u8]) {
        if is_fatal(fields) {
            (self.broken, self.is_over) = (true, true);
        }
        let code = field(fields, b'C');
        self.refused_write |= code == Some(b"25006");
        self.has_conflict |= matches!(code, Some(b"40001" | b"40P01"));
        match (self.unanswered.front_mut().map(take), code) {
            (Some(Request::Commit), _) => self.in_transaction = false,
            (Some(Request::Bind), Some(b"26000")) if !self.is_relayed => self.lose_statements(),
            // The result's columns have changed, or the parameters' types no longer fit.
            (Some(Request::Bind), Some(b"0A000" | b"42804" | b"42883" | b"XX000")) => {
                self.generation.advance();
            }
            _ => {}
        }
    }

    /// The driver has statements of its own for looking up types, and cannot be told they are gone.
    pub(super) fn lose_statements(&mut self) {
        self.generation.advance();
        self.broken = true;
    }

    /// Whether the server may be at work.
    pub(super) fn is_running(&self) -> bool {
        let runs = |request: &Request| !matches!(request, Request::Inert | Request::Rollback);
        self.unanswered.iter().any(runs)
    }

    /// Whether no answer is still to come that could end the transaction.
    pub(super) fn is_settled(&self) -> bool {
        (self.unanswered.iter()).all(|request| *request == Request::Inert)
    }

    pub(super) fn condition(&self) -> Condition {
        let stays_open = self.in_transaction && !self.unanswered.contains(&Request::Rollback);
        if self.broken || self.copy == CopyIn::Open {
            Condition::Broken
        } else if stays_open || self.is_running() || self.refused_write {
            Condition::Dirty
        } else {
            Condition::Clean
        }
    }
}
