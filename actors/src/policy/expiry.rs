//! When a connection is due for a background ping or has had its time.

use tokio::time::Instant;

use crate::contract::limits::Limits;
use crate::time::earliest;

pub(crate) struct Ages {
    /// When a caller last had it. Pings do not count.
    pub(crate) used: Instant,
    /// When it was last known to work.
    pub(crate) last_ok: Instant,
    pub(crate) end_of_life: Option<Instant>,
    /// The pool has more than `min`.
    pub(crate) surplus: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Due {
    EndOfLife,
    Idle,
    Ping,
    Nothing { until: Option<Instant> },
}

/// Shortened by up to a tenth, so that connections opened together do not all close together.
pub(crate) fn end_of_life(limits: &Limits, opened: Instant) -> Option<Instant> {
    Some(opened + limits.max_lifetime?.mul_f64(1.0 - fastrand::f64() / 10.0))
}

pub(crate) fn due(ages: &Ages, limits: &Limits, now: Instant) -> Due {
    let passed = |time: Option<Instant>| time.is_some_and(|time| time <= now);
    let ping = limits.ping_every.map(|every| ages.last_ok + every);
    let mut idle = limits.idle_timeout.map(|timeout| ages.used + timeout);
    if passed(idle) && !ages.surplus {
        idle = limits.idle_timeout.map(|timeout| now + timeout);
    }
    if passed(ages.end_of_life) {
        Due::EndOfLife
    } else if passed(idle) {
        Due::Idle
    } else if passed(ping) {
        Due::Ping
    } else {
        let until = earliest([ages.end_of_life, idle, ping]);
        Due::Nothing { until }
    }
}
