//! What the holder of a connection has run, as the driver's messages and their answers show.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hashlink::DefaultHashBuilder;

use super::proof::{Prover, Risk};
use super::query::Query;
use super::reach::{changes_names, without_values};
use crate::adapter::Condition;
use crate::adapters::postgres::cache::{Cache, Generation};
use crate::adapters::postgres::link::frame::split_name;

/// A holder that runs more different queries than this pays little for a reset.
const MOST_QUERIES: usize = 16;

/// The first OID of an object that is not built in.
const FIRST_USERS_OID: u32 = 16384;

/// The first words of the command tags that show no change of the schema.
const ROUTINE: &[&str] = &[
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "MERGE",
    "BEGIN",
    "START",
    "COMMIT",
    "ROLLBACK",
    "SAVEPOINT",
    "RELEASE",
    "SET",
    "RESET",
    "SHOW",
    "COPY",
    "DECLARE",
    "FETCH",
    "MOVE",
    "CLOSE",
    "LOCK",
    "NOTIFY",
    "LISTEN",
    "UNLISTEN",
    "DISCARD",
    "EXPLAIN",
];

/// A digest of what the holder has done to the search path and to temporary tables; 0 for nothing.
/// The cache keeps statements apart by it, since one text may then mean another table.
#[derive(Default)]
pub(crate) struct Namespace(AtomicU64);

impl Namespace {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn mix(&self, step: impl Hash) {
        self.0.store(digest((self.get(), step)), Relaxed);
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

struct Statement {
    risk: Risk,
    /// The digest of its text, if it changes the [`Namespace`].
    changes_names: Option<u64>,
    is_drivers: bool,
}

/// What has been run since the last return.
#[derive(Default)]
pub(super) struct Trace {
    pub(super) is_used: bool,
    /// Something has run that no proof can cover.
    pub(super) is_unknown: bool,
    pub(super) queries: Vec<Arc<Query>>,
    /// The server may have read dates in its cached statements by the holder's settings.
    pub(super) has_changed_dates: bool,
    /// Only a reset that is awaited can clear it.
    needs_care: bool,
    /// No reset can clear it.
    is_lasting: bool,
    /// The holder is a listener's client. A proof of its writes leaves only the sequences to be reset.
    pub(super) is_relayed: bool,
    /// What is sent now is the listener's own, and leaves nothing that a reset need clear.
    pub(super) is_muted: bool,
}

#[derive(Default)]
pub(super) struct Usage {
    pub(super) trace: Trace,
    pub(super) prover: Arc<Prover>,
    generation: Arc<Generation>,
    namespace: Arc<Namespace>,
    /// The driver's prepared statements, with the unnamed one.
    statements: HashMap<Box<[u8]>, Statement, DefaultHashBuilder>,
    /// Those that the server has yet to accept, each with the number of its request.
    parsing: VecDeque<(u64, Box<[u8]>)>,
    /// The open transaction may have changed the schema.
    is_migrating: bool,
}

impl Usage {
    pub(super) fn new(prover: Arc<Prover>, cache: &Cache) -> Self {
        Self {
            prover,
            generation: cache.generation.clone(),
            namespace: cache.namespace.clone(),
            ..Self::default()
        }
    }

    pub(super) fn condition(&self) -> Condition {
        match &self.trace {
            trace if trace.is_lasting => Condition::Broken,
            trace if trace.needs_care => Condition::Dirty,
            trace if trace.is_used => Condition::Used,
            _ => Condition::Clean,
        }
    }

    /// How many named statements the driver has on the server.
    pub(super) fn prepared(&self) -> usize {
        self.statements.len() - usize::from(self.statements.contains_key(&[][..]))
    }

    /// Begins the next holder's trace.
    pub(super) fn forget(&mut self) {
        let mut queries = std::mem::take(&mut self.trace).queries;
        queries.clear();
        self.trace.queries = queries;
        self.namespace.0.store(0, Relaxed);
    }

    /// Notes a message of the driver's request with this number.
    pub(super) fn sent(&mut self, request: u64, tag: u8, body: &[u8]) {
        match tag {
            b'Q' => {
                let statement = self.statement(split_name(body).0, true);
                self.trace.add(&statement.risk);
                statement
                    .changes_names
                    .inspect(|text| self.namespace.mix(text));
            }
            b'P' => {
                let (name, rest) = split_name(body);
                let (sql, types) = split_name(rest);
                let mut statement = self.statement(sql, name.is_empty());
                // A value of a domain goes through its checks.
                let (types, _) = types.get(2..).unwrap_or_default().as_chunks();
                if (types.iter()).any(|oid| u32::from_be_bytes(*oid) >= FIRST_USERS_OID) {
                    statement.risk = Risk::Unknown;
                }
                self.trace.add(&statement.risk);
                self.statements.insert(name.into(), statement);
                self.parsing.push_back((request, name.into()));
            }
            b'B' => {
                let (name, arguments) = split_name(split_name(body).1);
                let statement = self.statements.get(name);
                self.trace
                    .add(statement.map_or(&Risk::Unknown, |one| &one.risk));
                if let Some(text) = statement.and_then(|one| one.changes_names) {
                    self.namespace.mix((text, arguments));
                }
            }
            b'C' => {
                if let Some(name) = body.strip_prefix(b"S") {
                    self.statements.remove(split_name(name).0);
                }
            }
            b'D' | b'E' | b'H' | b'S' => {}
            _ => self.trace.add(&Risk::Unknown),
        }
    }

    /// One that is sent for a single use may have its values in its text.
    fn statement(&self, sql: &[u8], is_for_once: bool) -> Statement {
        let (sql, is_drivers) = (String::from_utf8_lossy(sql), !self.trace.is_relayed);
        Statement {
            risk: match is_for_once {
                true => self.prover.risk_of(&without_values(&sql)),
                false => self.prover.risk_of(&sql),
            },
            changes_names: (is_drivers && changes_names(&sql)).then(|| digest(&sql)),
            is_drivers,
        }
    }

    /// Hears that every named statement is gone, and says whether the driver had one.
    pub(super) fn lose_statements(&mut self) -> bool {
        let lost = self.statements.extract_if(|name, _| !name.is_empty());
        lost.filter(|(_, one)| one.is_drivers).count() > 0
    }

    /// Notes the beginning of a message that answers the request with this number.
    pub(super) fn received(&mut self, request: u64, tag: u8, head: &[u8]) {
        match tag {
            b'1' => drop(self.parsing.pop_front()),
            b'E' => {
                while let Some((_, name)) = self.parsing.pop_front_if(|(n, _)| *n == request) {
                    self.statements.remove(&name);
                }
            }
            b'C' => self.completed(head),
            // They decide how a statement's text is read, which the server does only once.
            b'S' if matches!(
                split_name(head).0,
                b"standard_conforming_strings" | b"client_encoding"
            ) =>
            {
                self.generation.advance();
            }
            b'Z' if self.is_migrating => {
                self.prover.revoke();
                self.is_migrating = head != b"I";
            }
            _ => {}
        }
    }

    fn completed(&mut self, tag: &[u8]) {
        let word = tag.split(|byte| b" \0".contains(byte)).next();
        let word = word.unwrap_or_default();
        if ROUTINE.iter().any(|routine| routine.as_bytes() == word) {
            return;
        }
        self.is_migrating = true;
        self.trace.needs_care |= matches!(word, b"PREPARE" | b"DEALLOCATE" | b"DO");
        self.trace.is_lasting |= word == b"LOAD";
    }
}

impl Trace {
    fn add(&mut self, risk: &Risk) {
        self.is_used = true;
        match risk {
            _ if self.is_muted => {}
            Risk::None => {}
            Risk::UnlessProven(query) if query.writes && !self.is_relayed => self.is_unknown = true,
            Risk::UnlessProven(query) if self.queries.iter().any(|q| Arc::ptr_eq(q, query)) => {}
            Risk::UnlessProven(query) if self.queries.len() < MOST_QUERIES => {
                self.queries.push(query.clone());
            }
            _ => self.is_unknown = true,
        }
    }
}
