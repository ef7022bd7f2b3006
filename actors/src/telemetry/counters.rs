//! A pool's counters, and the label values that they are broken down by.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::adapter::TransactionCounter;
use crate::contract::data::request::Op;
use crate::{Error, ErrorKind, Result};

/// An enum whose variants are the values of a metric's label.
pub(crate) trait Label: Copy {
    const VALUES: &'static [&'static str];

    fn index(self) -> usize;

    fn as_str(self) -> &'static str {
        Self::VALUES[self.index()]
    }
}

macro_rules! labels {
    ($($name:ident { $($variant:ident = $value:literal),+ $(,)? })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name { $($variant),+ }

        impl Label for $name {
            const VALUES: &'static [&'static str] = &[$($value),+];

            fn index(self) -> usize {
                self as usize
            }
        }
    )+};
}

labels! {
    CloseReason {
        Idle = "idle",
        Lifetime = "lifetime",
        PoolReset = "pool_reset",
        Discarded = "discarded",
        Broken = "broken",
        PingFailed = "ping_failed",
        ResetFailed = "reset_failed",
        SetupFailed = "setup_failed",
        Unpooled = "unpooled",
        Budget = "budget",
        Resized = "resized",
        Changed = "changed",
        Demoted = "demoted",
        Removed = "removed",
        Shutdown = "shutdown",
    }
    Refusal {
        Timeout = "timeout",
        Overloaded = "overloaded",
        Shed = "shed",
        Breaker = "breaker",
        Busy = "busy",
        ConnectFailed = "connect_failed",
        Stopped = "stopped",
    }
    CallResult { Ok = "ok", Error = "error" }
    RequestResult { Ok = "ok", Error = "error", Cancelled = "cancelled" }
    ActorKind { Supervisor = "supervisor", Pool = "pool", Connection = "connection" }
}

impl Label for Op {
    const VALUES: &'static [&'static str] = &["get", "put"];

    fn index(self) -> usize {
        self as usize
    }
}

impl CallResult {
    pub(crate) fn of<T, E>(result: &Result<T, E>) -> Self {
        match result {
            Ok(_) => Self::Ok,
            Err(_) => Self::Error,
        }
    }
}

impl Refusal {
    /// The reason behind an error that a waiter was given.
    pub(crate) fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Timeout => Self::Timeout,
            ErrorKind::Stopped | ErrorKind::UnknownTarget => Self::Stopped,
            ErrorKind::Overloaded if error.is_busy() => Self::Busy,
            ErrorKind::Overloaded => Self::Shed,
            _ => Self::ConnectFailed,
        }
    }
}

/// One counter for each value of the label `L`.
pub(crate) struct Counters<L>(Box<[AtomicU64]>, std::marker::PhantomData<L>);

impl<L: Label> Default for Counters<L> {
    fn default() -> Self {
        let zeros = L::VALUES.iter().map(|_| AtomicU64::new(0));
        Self(zeros.collect(), std::marker::PhantomData)
    }
}

impl<L: Label> Counters<L> {
    pub(crate) fn add(&self, label: L) {
        self.0[label.index()].fetch_add(1, Relaxed);
    }

    pub(crate) fn get(&self, label: L) -> u64 {
        self.0[label.index()].load(Relaxed)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counts = self.0.iter().map(|count| count.load(Relaxed));
        L::VALUES.iter().copied().zip(counts)
    }

    pub(crate) fn to_map(&self) -> BTreeMap<&'static str, u64> {
        self.iter().collect()
    }
}

/// Everything that a pool counts off the warm path. Leases are counted in the slots.
#[derive(Default)]
pub(crate) struct PoolCounters {
    pub(crate) opened: AtomicU64,
    pub(crate) connect_errors: AtomicU64,
    pub(crate) fallbacks: AtomicU64,
    pub(crate) closed: Counters<CloseReason>,
    pub(crate) refused: Counters<Refusal>,
    pub(crate) pings: Counters<CallResult>,
    pub(crate) updates: Counters<CallResult>,
    pub(crate) leaks: AtomicU64,
    pub(crate) shared: AtomicU64,
    /// Indexed by [`Op`].
    pub(crate) requests: [Counters<RequestResult>; 2],
    pub(crate) transactions: TransactionCounter,
    pub(crate) restarts: Counters<ActorKind>,
}
