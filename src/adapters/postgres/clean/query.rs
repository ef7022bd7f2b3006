//! What a pool knows of one statement: whether it is proven harmless, and whether it is short.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;

use tokio::time::Instant;

use crate::adapters::lock;

/// A query that has run only once since the last check may never run again.
pub(super) const REPEATED: u32 = 2;

/// What a statement may take beyond a round trip, and still count as short on a busy machine.
const SHORT: Duration = Duration::from_millis(25);

/// A short run earns a statement 1, and a long one costs this for each millisecond. So one that is
/// sometimes slow shares only while it would hold up fewer than a request in fifty.
const COST_OF_A_MILLISECOND: i32 = 40;
/// Long runs that end this close together have met one stall, and count as one.
const ONE_STALL: Duration = Duration::from_millis(5);
const COST_OF_A_BOUNCE: i32 = 200;
const CREDIT: std::ops::RangeInclusive<i32> = -5000..=10_000;
const ENOUGH_CREDIT: i32 = 2;

#[derive(Default)]
pub(crate) struct Query {
    pub(super) names: Vec<String>,
    /// All of its text that could be part of an operator.
    pub(super) signs: String,
    /// Its proof lets it share a connection, but spares no reset: it may draw from a sequence.
    pub(super) writes: bool,
    /// It could see the limits that a pipeline sets.
    reads_settings: bool,
    pub(super) uses: AtomicU32,
    pub(super) proven_until: AtomicU64,
    pub(super) refuted_until: AtomicU64,
    credit: AtomicI32,
    last_charged: Mutex<Option<Instant>>,
}

impl Query {
    pub(super) fn new(sql: &str, names: Vec<String>, writes: bool) -> Self {
        Self {
            reads_settings: names.iter().any(|name| name == "current_setting"),
            names,
            signs: sql.replace(|c: char| c.is_ascii_alphanumeric(), " "),
            writes,
            ..Self::default()
        }
    }

    pub(crate) fn writes(&self) -> bool {
        self.writes
    }

    pub(super) fn is_repeated(&self) -> bool {
        self.uses.load(Relaxed) >= REPEATED
    }

    /// Whether it could share a connection, if it were proven.
    pub(super) fn is_short(&self) -> bool {
        !self.reads_settings && self.credit.load(Relaxed) >= ENOUGH_CREDIT
    }

    /// Whether it has shown that it could not, rather than hardly run yet.
    pub(super) fn is_slow(&self) -> bool {
        self.reads_settings || self.credit.load(Relaxed) < 0
    }

    /// Hears how much longer than a round trip it has taken.
    pub(crate) fn observe(&self, beyond: Duration) {
        match beyond <= SHORT {
            true => self.earn(1),
            false => self.charge(beyond, Instant::now()),
        }
    }

    #[cold]
    fn charge(&self, beyond: Duration, now: Instant) {
        let mut last = lock(&self.last_charged);
        if last.is_none_or(|last| last + ONE_STALL < now) {
            *last = Some(now);
            self.earn(-COST_OF_A_MILLISECOND * beyond.as_millis().min(1000) as i32);
        }
    }

    /// Hears that a pipeline has had to hand it back.
    pub(crate) fn bounce(&self) {
        self.earn(-COST_OF_A_BOUNCE);
    }

    fn earn(&self, amount: i32) {
        let _ = self.credit.fetch_update(Relaxed, Relaxed, |old| {
            Some((old + amount).clamp(*CREDIT.start(), *CREDIT.end())).filter(|new| *new != old)
        });
    }
}

#[test]
fn a_statement_is_short_until_it_is_slow_more_than_rarely() {
    let (began, millis) = (Instant::now(), Duration::from_millis);
    let short_runs = |slow_every: u32| {
        let query = Query::default();
        let run = |nth: &u32| {
            match nth.is_multiple_of(slow_every) {
                // As on sixteen connections at once.
                true => (0..16).for_each(|_| query.charge(millis(100), began + millis(1) * *nth)),
                false => query.observe(millis(1)),
            }
            query.is_short()
        };
        (1..=100_000).filter(run).count()
    };
    assert_eq!(short_runs(1), 0);
    assert!(short_runs(200) < 200);
    assert_eq!(short_runs(20_000), 99_999);
}
