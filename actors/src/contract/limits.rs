//! What the layers of settings add up to, and the checks on it.

use std::time::Duration;

pub(crate) use super::settings::Limits;
use crate::time::LONGEST;
use crate::{Error, Result};

/// The largest `max`.
pub(crate) const MOST_CONNECTIONS: usize = 1_000_000;

impl Limits {
    /// How many connections the pool keeps open.
    pub(crate) fn floor(&self) -> usize {
        self.min.max(self.reserved)
    }

    /// How many a budget must leave it. Reserved ones are of no use to most of its callers.
    pub(crate) fn budget_floor(&self) -> usize {
        self.min.max(self.reserved + usize::from(self.reserved > 0))
    }

    /// Whether gets and puts may share connections.
    pub(crate) fn shares(&self) -> bool {
        self.multiplex && self.pooled && self.reset != crate::Reset::Always
    }

    /// How many connections callers of any priority may use.
    pub(crate) fn common_max(&self) -> usize {
        self.max - self.reserved
    }

    pub(crate) fn checked(self) -> Result<Self> {
        let Self {
            min, max, reserved, ..
        } = self;
        let wrong = |names: &[&str], fault: &str| {
            let error = Error::invalid(format!("`{}` {fault}", names[0]));
            Err(error.with_settings(names.iter().copied()))
        };
        if !(1..=MOST_CONNECTIONS).contains(&max) {
            return wrong(
                &["max"],
                &format!("is {max}; it must be 1 to {MOST_CONNECTIONS}"),
            );
        }
        if min > max {
            return wrong(&["min", "max"], &format!("({min}) is above `max` ({max})"));
        }
        if reserved >= max {
            let fault = format!("({reserved}) must be below `max` ({max})");
            return wrong(&["reserved", "max"], &fault);
        }
        if self.max_waiting == 0 {
            return wrong(
                &["max_waiting"],
                "must be at least 1: even a connect is waited for",
            );
        }
        if self.ping_after.is_some_and(|time| time > LONGEST) {
            return wrong(&["ping_after"], "must be at most 10 years");
        }
        [
            ("wait_timeout", Some(self.wait_timeout)),
            ("connect_timeout", Some(self.connect_timeout)),
            ("request_timeout", Some(self.request_timeout)),
            ("ping_every", self.ping_every),
            ("ping_timeout", Some(self.ping_timeout)),
            ("idle_timeout", self.idle_timeout),
            ("max_lifetime", self.max_lifetime),
            ("shed_after", self.shed_after),
            ("shed_interval", Some(self.shed_interval)),
            ("breaker_after", self.breaker_after),
            ("leak_after", self.leak_after),
            ("deadline", self.deadline),
            ("slow_after", self.slow_after),
            ("max_lag", Some(self.max_lag)),
        ]
        .into_iter()
        .find(|(_, time)| {
            time.is_some_and(|time| time < Duration::from_millis(1) || time > LONGEST)
        })
        .map_or(Ok(self), |(name, _)| {
            wrong(&[name], "must be between 1ms and 10 years")
        })
    }
}
