//! The decisions of pools and budgets: functions and state machines with no I/O, lock or clock.

pub(crate) mod advice;
pub(crate) mod attempts;
pub(crate) mod backoff;
pub(crate) mod breaker;
pub(crate) mod counts;
pub(crate) mod depth;
pub(crate) mod evidence;
pub(crate) mod exhaustion;
pub(crate) mod expiry;
pub(crate) mod failure;
pub(crate) mod fair_share;
pub(crate) mod lag;
pub(crate) mod retry_turns;
pub(crate) mod shedding;
pub(crate) mod sizing;
