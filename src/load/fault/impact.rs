//! What a fault did to the requests.

use std::time::{Duration, Instant};

use super::Window;
use crate::ErrorKind;
use crate::load::measure::{Ended, Slice};

/// Collects what [`Impact`] is made of, as requests end.
#[derive(Default)]
pub(in crate::load) struct Witness {
    /// By when they ended: before, during and after the fault.
    phases: [Slice; 3],
    /// The first success of a request that fell due after the fault.
    first_fresh: Option<Instant>,
    /// The last end of a request that fell due before the fault was over.
    last_caught: Option<Instant>,
    /// The last failure for want of a working connection.
    last_lost: Option<Instant>,
    last_success: Option<Instant>,
}

pub(in crate::load) struct Impact {
    pub(in crate::load) phases: [Phase; 3],
    /// From the fault's end. `None` if the run ended first.
    pub(in crate::load) recovery: Option<Duration>,
}

pub(in crate::load) struct Phase {
    pub(in crate::load) name: &'static str,
    pub(in crate::load) time: Duration,
    pub(in crate::load) ended: Slice,
}

impl Witness {
    pub(in crate::load) fn record(&mut self, window: Window, ended: &Ended<'_>) {
        let phase = usize::from(ended.at >= window.from) + usize::from(ended.at >= window.until);
        self.phases[phase].record(ended);
        let (at, is_fresh) = (Some(ended.at), ended.due >= window.until);
        if !is_fresh {
            self.last_caught = self.last_caught.max(at);
        }
        match ended.error.map(crate::Error::kind) {
            Some(ErrorKind::Connection | ErrorKind::OutcomeUnknown) => {
                self.last_lost = self.last_lost.max(at);
            }
            Some(_) => {}
            None => {
                self.last_success = self.last_success.max(at);
                self.first_fresh = earlier(self.first_fresh, at.filter(|_| is_fresh));
            }
        }
    }

    pub(in crate::load) fn add(&mut self, other: &Self) {
        for (phase, more) in self.phases.iter_mut().zip(&other.phases) {
            phase.add(more);
        }
        self.first_fresh = earlier(self.first_fresh, other.first_fresh);
        self.last_caught = self.last_caught.max(other.last_caught);
        self.last_lost = self.last_lost.max(other.last_lost);
        self.last_success = self.last_success.max(other.last_success);
    }

    /// `None` if the run ended before the fault began.
    pub(in crate::load) fn impact(
        self,
        window: Window,
        began: Instant,
        ended: Instant,
    ) -> Option<Impact> {
        let recovery = self.recovered(window).map(|at| at - window.until);
        let phase = |name, from: Instant, until: Instant, slice| Phase {
            name,
            time: until.min(ended).saturating_duration_since(from),
            ended: slice,
        };
        let [before, during, after] = self.phases;
        let phases = [
            phase("before", began, window.from, before),
            phase("during", window.from, window.until, during),
            phase("after", window.until, ended, after),
        ];
        (ended > window.from).then_some(Impact { phases, recovery })
    }

    /// One success is not enough: a backlog may be left, or another resource still down.
    fn recovered(&self, window: Window) -> Option<Instant> {
        // While one resource of several is down, a run may well end on a success of another.
        let calm = (self.last_lost).map(|at| at + at.saturating_duration_since(window.until) / 10);
        let fresh = self.first_fresh.filter(|_| self.last_success > calm)?;
        Some(fresh).max(self.last_caught).max(self.last_lost)
    }
}

fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

#[cfg(test)]
mod tests {
    use crate::Error;
    use crate::ErrorKind::{Connection, Overloaded};

    use super::*;

    /// Of a fault from 100 to 200 ms. Each request has its own witness, as if on its own thread.
    fn recovery(requests: &[(u64, u64, Option<ErrorKind>)]) -> Option<u128> {
        let began = Instant::now();
        let time = |millis| began + Duration::from_millis(millis);
        let (from, until) = (time(100), time(200));
        let (window, mut all) = (Window { from, until }, Witness::default());
        for (due, at, kind) in requests {
            let (error, mut one) = (kind.map(|kind| Error::new(kind, "")), Witness::default());
            let (due, at, error) = (time(*due), time(*at), error.as_ref());
            one.record(
                window,
                &Ended {
                    resource: 0,
                    due,
                    at,
                    error,
                },
            );
            all.add(&one);
        }
        let impact = all.impact(window, began, time(300)).unwrap();
        impact.recovery.map(|time| time.as_millis())
    }

    #[test]
    fn recovery_needs_a_fresh_success_an_empty_backlog_and_an_end_of_lost_connections() {
        assert_eq!(recovery(&[(220, 230, None), (210, 215, None)]), Some(15));
        assert_eq!(recovery(&[(210, 215, None), (150, 260, None)]), Some(60));
        let flapping = [
            (210, 215, None),
            (240, 240, Some(Connection)),
            (250, 251, None),
        ];
        assert_eq!(recovery(&flapping), Some(40));
        assert_eq!(recovery(&flapping[..2]), None);
        assert_eq!(recovery(&[(10, 20, None), (150, 260, None)]), None);
    }

    #[test]
    fn losses_until_the_end_are_no_recovery_although_a_success_came_last() {
        let one_still_down = [
            (210, 215, None),
            (297, 297, Some(Connection)),
            (298, 299, None),
        ];
        assert_eq!(recovery(&one_still_down), None);
    }

    #[test]
    fn errors_that_a_sound_server_gives_too_do_not_put_recovery_off() {
        assert_eq!(
            recovery(&[(210, 215, None), (290, 290, Some(Overloaded))]),
            Some(15)
        );
    }
}
