//! When to leave a host that has refused a write as read-only.
//!
//! Even the only host is worth leaving, since its name or its proxy may lead elsewhere by now. But
//! if it simply is read-only, leaving it at every write would reconnect the pool without end. So
//! each departure is followed by a pause, in which a refusal is no more than an error.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::lock;
use crate::adapter::ConnectContext;
use crate::{Cause, Error, ErrorKind};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// A departure this long after the last begins with the first pause again.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// The departures from one host.
#[derive(Default)]
struct Departures {
    count: u64,
    /// When the last one was, and the pause that follows it.
    last: Option<(Instant, Duration)>,
}

impl Departures {
    /// Whether a connection that was opened after `earlier` departures is to go.
    fn refused(&mut self, earlier: u64, now: Instant) -> bool {
        if earlier < self.count {
            // It goes with the sibling that was refused first.
            return true;
        }
        let pause = match self.last {
            Some((at, pause)) if now < at + pause => return false,
            Some((at, pause)) if now < at + FORGOTTEN_AFTER => (pause * 2).min(LONGEST_PAUSE),
            _ => FIRST_PAUSE,
        };
        (self.count, self.last) = (self.count + 1, Some((now, pause)));
        true
    }
}

/// A pool's factory, by [`ConnectContext::host`].
#[derive(Default)]
struct Hosts(Mutex<HashMap<usize, Departures>>);

/// Whether one connection is [`Demoted`](crate::adapter::Condition::Demoted).
#[derive(Clone)]
pub(crate) struct Demotion {
    hosts: Arc<Hosts>,
    host: usize,
    earlier_departures: u64,
    demoted: bool,
    /// Its server is meant to refuse writes.
    pub(crate) is_replica: bool,
}

impl Demotion {
    pub(crate) fn new<P>(context: &ConnectContext<'_, P>) -> Self {
        let (hosts, host) = (context.factory::<Hosts>(), context.host());
        let earlier_departures = lock(&hosts.0).get(&host).map_or(0, |host| host.count);
        Self {
            hosts,
            host,
            earlier_departures,
            demoted: false,
            is_replica: context.is_replica(),
        }
    }

    #[inline]
    pub(crate) fn is_demoted(&self) -> bool {
        self.demoted
    }

    /// Notes that the server as a whole, and not just this session, takes no writes.
    pub(crate) fn found_read_only(&mut self) {
        let mut hosts = lock(&self.hosts.0);
        let departures = hosts.entry(self.host).or_default();
        self.demoted |=
            !self.is_replica && departures.refused(self.earlier_departures, Instant::now());
    }

    /// The error of a write that such a server met with `refusal`. Only one that is undone may be
    /// repeated elsewhere.
    pub(crate) fn error(&self, refusal: Error) -> Error {
        let undone = refusal.is_retry_safe();
        let kind = match self.demoted && undone {
            true => ErrorKind::Connection,
            false if self.is_replica => ErrorKind::Request,
            false => ErrorKind::Overloaded,
        };
        let error = Error::new(kind, format!("the server is read-only: {refusal}"));
        (error.caused_by(refusal).with_cause(Cause::ReadOnly)).with_retry_safe(undone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds, among those of the writes, at which the host is left.
    fn departures(writes: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let (mut host, start) = (Departures::default(), Instant::now());
        let leaves = |second: &u64| host.refused(host.count, start + Duration::from_secs(*second));
        writes.into_iter().filter(leaves).collect()
    }

    #[test]
    fn a_host_that_stays_read_only_is_left_ever_more_rarely() {
        assert_eq!(departures(0..70), [0, 2, 6, 14, 30, 46, 62]);
    }

    #[test]
    fn a_later_failover_begins_with_the_first_pause() {
        assert_eq!(departures((0..7).chain(70..73)), [0, 2, 6, 70, 72]);
    }

    #[test]
    fn siblings_go_with_the_first_and_do_not_lengthen_the_pause() {
        let (mut host, now) = (Departures::default(), Instant::now());
        assert!(host.refused(0, now) && host.refused(0, now + FIRST_PAUSE / 2));
        assert!(!host.refused(1, now + FIRST_PAUSE / 2));
        assert!(host.refused(1, now + FIRST_PAUSE));
    }
}
