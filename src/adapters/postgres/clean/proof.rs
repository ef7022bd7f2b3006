//! Proof from the server's catalog that a query leaves nothing in its session.
//!
//! One check covers all the queries that a pool is running, and holds for [`LIFE`]. It costs the
//! server as much as twenty resets, and ten times that the first time on a connection. So only a
//! busy pool makes one.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::query::{Query, REPEATED};
use super::reach::Reach;
use crate::adapters::lock;

/// From when a check is sent. With the time for which a connection may go on without a reset, it
/// must stay below the second in which a migration is noticed.
const LIFE: Duration = Duration::from_millis(400);
const RENEWAL: Duration = Duration::from_millis(250);
/// How long a renewal waits for a connection that has made a check before.
const GRACE: Duration = Duration::from_millis(30);
/// How long a query that has failed its check goes without another.
const RETRIAL: Duration = Duration::from_secs(5);
/// How long resets are awaited after one that was sent ahead has cost a caller its connection.
const DISTRUST: Duration = Duration::from_secs(60);

/// How many resets a check must be likely to save.
const WORTHWHILE: u32 = 64;
const MOST_QUERIES: usize = 1024;

/// Nanoseconds on a prover's clock, which fit an atomic.
type Stamp = u64;

pub(crate) struct Prover {
    origin: Instant,
    /// The returns since `counting_since` that a proof has served or could have.
    demand: AtomicU32,
    next_check: AtomicU64,
    distrust_until: AtomicU64,
    /// The least that a request has taken, in nanoseconds.
    round_trip: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By their text. One stays for as long as a connection holds it.
    queries: HashMap<Box<str>, Arc<Query>>,
    counting_since: Stamp,
    /// How many times the proofs have been revoked.
    revocations: u64,
    /// When the last proof ends.
    proven_until: Stamp,
}

/// What running a statement means for its session.
#[derive(Clone)]
pub(super) enum Risk {
    None,
    UnlessProven(Arc<Query>),
    Unknown,
}

/// A check that is under way.
pub(super) struct Check {
    prover: Arc<Prover>,
    sent: Stamp,
    revocations: u64,
    /// Those that no row of the answer has refuted.
    queries: Vec<Arc<Query>>,
}

fn nanos(time: Duration) -> Stamp {
    time.as_nanos() as Stamp
}

impl Default for Prover {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            demand: AtomicU32::new(0),
            next_check: AtomicU64::new(0),
            distrust_until: AtomicU64::new(0),
            round_trip: AtomicU64::new(u64::MAX),
            state: Mutex::default(),
        }
    }
}

impl Prover {
    fn stamp(&self, at: Instant) -> Stamp {
        nanos(at.saturating_duration_since(self.origin))
    }

    pub(super) fn risk_of(&self, sql: &str) -> Risk {
        self.query(sql).map_or_else(|risk| risk, Risk::UnlessProven)
    }

    pub(super) fn proves(&self, queries: &[Arc<Query>], now: Instant) -> bool {
        let now = self.stamp(now);
        (queries.iter()).all(|one| one.proven_until.load(Relaxed) > now)
    }

    /// What is known of a statement, if a proof could cover it.
    pub(crate) fn provable(&self, sql: &str) -> Option<Arc<Query>> {
        self.query(sql).ok()
    }

    fn query(&self, sql: &str) -> Result<Arc<Query>, Risk> {
        if let Some(known) = lock(&self.state).queries.get(sql) {
            return Ok(known.clone());
        }
        let (names, writes) = match Reach::of(sql) {
            Reach::Transaction => return Err(Risk::None),
            Reach::Anything => return Err(Risk::Unknown),
            Reach::Names(names) => (names, false),
            Reach::Writes(names) => (names, true),
        };
        let queries = &mut lock(&self.state).queries;
        if queries.len() >= MOST_QUERIES {
            queries.retain(|_, one| Arc::strong_count(one) > 1 || one.is_repeated());
        }
        if queries.len() >= MOST_QUERIES {
            return Err(Risk::Unknown);
        }
        let new = || Arc::new(Query::new(sql, names, writes));
        Ok(queries.entry(sql.into()).or_insert_with(new).clone())
    }

    /// Gives how much longer than the quickest request one has taken.
    pub(crate) fn beyond_round_trip(&self, took: Duration) -> Duration {
        let mut least = self.round_trip.load(Relaxed);
        if nanos(took) < least {
            least = nanos(took);
            self.round_trip.store(least, Relaxed);
        }
        took - Duration::from_nanos(least)
    }

    /// The same for a wait that may have been only a part of a round trip.
    pub(crate) fn beyond_known_round_trip(&self, waited: Duration) -> Duration {
        waited.saturating_sub(Duration::from_nanos(self.round_trip.load(Relaxed)))
    }

    pub(crate) fn can_share(&self, query: &Query) -> bool {
        query.is_short() && query.proven_until.load(Relaxed) > self.stamp(Instant::now())
    }

    /// Whether a caller who has to wait with this statement may find it shareable by its turn. It
    /// has the next check cover the statement.
    pub(super) fn wants_to_share(&self, sql: &str) -> bool {
        let (now, state) = (self.stamp(Instant::now()), lock(&self.state));
        // A burst fills the queue before the first check, and no pipeline can be harmed by a guess.
        let is_cold = state.proven_until <= now;
        let Some(query) = state.queries.get(sql) else {
            return is_cold;
        };
        if query.refuted_until.load(Relaxed) > now || query.is_slow() {
            return false;
        }
        if !query.is_repeated() {
            query.uses.fetch_add(1, Relaxed);
        }
        if self.demand.load(Relaxed) < WORTHWHILE {
            self.demand.fetch_add(1, Relaxed);
        }
        is_cold || (query.is_short() && query.proven_until.load(Relaxed) > now)
    }

    /// A check to send, if one is due.
    pub(super) fn due_check(self: &Arc<Self>, now: Instant, has_checked: bool) -> Option<Check> {
        let now = self.stamp(now);
        let is_due = self.demand.load(Relaxed) >= WORTHWHILE
            && self.next_check.load(Relaxed) + u64::from(!has_checked) * nanos(GRACE) <= now;
        is_due.then(|| self.check(now)).flatten()
    }

    /// Whether the queries that one holder has run are all proven, and a check to send if one is due.
    pub(super) fn judge(
        self: &Arc<Self>,
        ran: &[Arc<Query>],
        now: Instant,
        has_checked: bool,
    ) -> (bool, Option<Check>) {
        let stamp = self.stamp(now);
        if ran
            .iter()
            .any(|one| one.refuted_until.load(Relaxed) > stamp)
        {
            return (false, None);
        }
        let mut is_repeated = true;
        for query in ran.iter().filter(|query| !query.is_repeated()) {
            query.uses.fetch_add(1, Relaxed);
            is_repeated = false;
        }
        let is_wanted = is_repeated && self.demand.fetch_add(1, Relaxed) >= WORTHWHILE;
        let is_proven = self.proves(ran, now);
        let check = is_wanted.then(|| self.due_check(now, has_checked));
        (is_proven, check.flatten())
    }

    #[cold]
    fn check(self: &Arc<Self>, now: Stamp) -> Option<Check> {
        let mut state = lock(&self.state);
        if self.demand.swap(0, Relaxed) < WORTHWHILE
            || now > std::mem::replace(&mut state.counting_since, now) + nanos(LIFE)
        {
            return None;
        }
        self.next_check.store(now + nanos(RENEWAL), Relaxed);
        let wanted = |query: &&Arc<Query>| query.uses.swap(0, Relaxed) >= REPEATED;
        Some(Check {
            prover: self.clone(),
            sent: now,
            revocations: state.revocations,
            queries: state.queries.values().filter(wanted).cloned().collect(),
        })
    }

    /// Ends every proof, and those that checks under way would give.
    pub(crate) fn revoke(&self) {
        let mut state = lock(&self.state);
        (state.revocations, state.proven_until) = (state.revocations + 1, 0);
        (state.queries.values()).for_each(|query| query.proven_until.store(0, Relaxed));
    }

    pub(super) fn distrust_resets(&self) {
        let until = self.stamp(Instant::now() + DISTRUST);
        self.distrust_until.store(until, Relaxed);
    }

    pub(super) fn trusts_resets(&self, now: Instant) -> bool {
        self.distrust_until.load(Relaxed) <= self.stamp(now)
    }
}

impl Check {
    pub(super) const SQL: &str = include_str!("check.sql");

    /// The arguments of [`SQL`](Self::SQL): the names in all the statements, and in those that
    /// write. No name holds a `"`.
    pub(super) fn names(&self) -> [String; 2] {
        [false, true].map(|only_writes| {
            let queries = self.queries.iter().filter(|one| one.writes || !only_writes);
            let names = queries.flat_map(|query| &query.names);
            Vec::from_iter(BTreeSet::from_iter(names.map(String::as_str))).join("\"")
        })
    }

    /// Takes a row of the answer.
    pub(super) fn refute(&mut self, row: &[u8]) {
        let row = String::from_utf8_lossy(row);
        let (kind, name) = row.split_at_checked(1).unwrap_or_default();
        // The server cuts a long name short.
        let is_named = |ours: &String| ours == name || (name.len() >= 63 && ours.starts_with(name));
        self.refute_if(|query| match kind {
            "w" => query.names.iter().any(is_named),
            "x" => query.writes && query.names.iter().any(is_named),
            _ => query.signs.contains(name),
        });
    }

    /// The server has refused the check.
    pub(super) fn fail(mut self) {
        self.refute_if(|_| true);
    }

    fn refute_if(&mut self, is_refuted: impl Fn(&Query) -> bool) {
        for query in self.queries.extract_if(.., |query| is_refuted(query)) {
            query.proven_until.store(0, Relaxed);
            (query.refuted_until).store(self.sent + nanos(RETRIAL), Relaxed);
        }
    }

    /// The whole answer has come.
    pub(super) fn conclude(self) {
        let mut state = lock(&self.prover.state);
        if state.revocations == self.revocations {
            for query in &self.queries {
                state.proven_until = state.proven_until.max(self.sent + nanos(LIFE));
                (query.proven_until).fetch_max(self.sent + nanos(LIFE), Relaxed);
            }
        }
    }
}
