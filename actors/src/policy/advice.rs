//! Whether more connections would help, by a pool's own waits and holds.
//!
//! By Little's law, the mean wait and hold are the mean numbers of waiters and of busy connections
//! over the rate of leases, so sampling those at each tick costs the callers nothing. A server with
//! room to spare answers as quickly however many connections are busy, and one at its limit slows down
//! in proportion. So the holds are remembered for each number of busy connections, and compared.

use std::time::Duration;

use tokio::time::Instant;

use super::counts::Counts;
use crate::time::HumanDuration;
use crate::{Advice, Sizing};

const PERIOD: Duration = Duration::from_secs(1);

/// How long the latest periods speak for the present, and how long a level is compared with.
const RECENT: Duration = Duration::from_secs(60);
const REMEMBERED: Duration = Duration::from_secs(600);

/// Sums over time.
#[derive(Clone, Copy, Default)]
struct Use {
    seconds: f64,
    busy: f64,
    /// Of the square, which gives the number of busy connections that a holder sees.
    busy_squared: f64,
    waiting: f64,
    /// Of those who waited while the budget gave the pool no more.
    blocked: f64,
    leases: f64,
}

impl Use {
    fn level(&self) -> f64 {
        (self.busy_squared / self.busy).max(1.0)
    }

    fn hold(&self) -> f64 {
        self.busy / self.leases
    }

    fn is_enough(&self) -> bool {
        self.seconds >= 2.5 && self.busy >= 2.0 && self.leases >= 20.0
    }

    /// Adds `more` to `kept` of this.
    fn blend(&mut self, kept: f64, more: &Self) {
        self.seconds = self.seconds * kept + more.seconds;
        self.busy = self.busy * kept + more.busy;
        self.busy_squared = self.busy_squared * kept + more.busy_squared;
        self.waiting = self.waiting * kept + more.waiting;
        self.blocked = self.blocked * kept + more.blocked;
        self.leases = self.leases * kept + more.leases;
    }
}

#[derive(Default)]
pub(crate) struct Adviser {
    /// The last sample's time, and the leases by then.
    sampled: Option<(Instant, u64)>,
    period: Use,
    recent: Option<(Use, Instant)>,
    /// By half a doubling of the busy connections.
    levels: Vec<(u8, Use, Instant)>,
}

impl Adviser {
    /// `is_blocked` says that the budget gives the pool no more.
    pub(crate) fn sample(&mut self, counts: &Counts, is_blocked: bool, now: Instant) {
        let earlier = self.sampled.replace((now, counts.leases));
        let Some((at, leases)) = earlier.filter(|(at, _)| now <= *at + 2 * PERIOD) else {
            return;
        };
        let (seconds, busy) = (
            (now - at).as_secs_f64(),
            (counts.leased + counts.checking()) as f64,
        );
        let sample = Use {
            seconds,
            busy: busy * seconds,
            busy_squared: busy * busy * seconds,
            waiting: counts.waiting as f64 * seconds,
            blocked: if is_blocked {
                counts.waiting as f64 * seconds
            } else {
                0.0
            },
            leases: (counts.leases - leases) as f64,
        };
        self.period.blend(1.0, &sample);
        if self.period.seconds >= PERIOD.as_secs_f64() {
            let period = std::mem::take(&mut self.period);
            self.add(&period, now);
        }
    }

    fn add(&mut self, period: &Use, now: Instant) {
        let mut recent = self.recent(now).unwrap_or_default();
        recent.blend(0.7, period);
        self.recent = Some((recent, now));
        self.levels.retain(|(.., at)| now < *at + REMEMBERED);
        let step = (2.0 * period.level().log2()).round() as u8;
        match self.levels.iter_mut().find(|(known, ..)| *known == step) {
            Some((_, sums, at)) => {
                sums.blend(if sums.is_enough() { 0.95 } else { 1.0 }, period);
                *at = now;
            }
            None => self.levels.push((step, *period, now)),
        }
    }

    fn recent(&self, now: Instant) -> Option<Use> {
        (self.recent.filter(|(_, at)| now < *at + RECENT)).map(|(sums, _)| sums)
    }

    pub(crate) fn advise(&self, counts: &Counts, now: Instant) -> Advice {
        let recent = self.recent(now).unwrap_or_default();
        let mean =
            |sum: f64| (recent.leases >= 1.0).then(|| Duration::from_secs_f64(sum / recent.leases));
        let (sizing, reason) = self.judge(&recent, counts.limits.common_max());
        Advice {
            sizing,
            reason,
            wait: mean(recent.waiting),
            hold: mean(recent.busy),
        }
    }

    fn judge(&self, recent: &Use, most: usize) -> (Sizing, String) {
        let is_blocked = recent.blocked > recent.waiting / 2.0;
        let limit = if is_blocked { "the budget" } else { "`max`" };
        let (sizing, reason) = match () {
            () if recent.seconds == 0.0 => (
                Sizing::Unknown,
                "the pool has had too little use in the last minute",
            ),
            () if recent.waiting <= 0.1 * recent.busy => (Sizing::Enough, "callers hardly wait"),
            () if !is_blocked && recent.level() < 0.75 * most as f64 => (
                Sizing::MoreWouldNotHelp,
                "callers wait although the pool is not full, as for connects or a suspension",
            ),
            () if recent.leases < 1.0 => (
                Sizing::Unknown,
                "callers wait, and no connection comes back; see who holds them",
            ),
            () => return self.compare(recent, limit),
        };
        (sizing, reason.to_owned())
    }

    /// With the nearest level above the present one, or else below it.
    fn compare(&self, recent: &Use, limit: &str) -> (Sizing, String) {
        let known = || {
            self.levels
                .iter()
                .map(|(_, sums, _)| sums)
                .filter(|sums| sums.is_enough())
        };
        let by_level = |one: &&Use, other: &&Use| one.level().total_cmp(&other.level());
        let above = known()
            .filter(|sums| 0.8 * sums.level() >= recent.level())
            .min_by(by_level);
        let below = known()
            .filter(|sums| sums.level() <= 0.8 * recent.level())
            .max_by(by_level);
        let Some((low, high)) =
            (above.map(|high| (recent, high))).or(below.map(|low| (low, recent)))
        else {
            let reason = format!(
                "callers wait, but the pool has been seen at only this size; raise {limit} by half \
                 for ten seconds to find out"
            );
            return (Sizing::Unknown, reason);
        };
        // Far apart, a server could have been at its limit for long and still seem to scale.
        let growth = (high.level() / low.level()).min(3.0);
        let slowing = (high.hold() / low.hold()).ln() / growth.ln();
        let (sizing, verdict) = match slowing {
            ..-0.1 => (Sizing::Unknown, "the work has changed meanwhile".to_owned()),
            -0.1..=0.35 => (
                Sizing::MoreWouldHelp,
                format!("the server has room, so raise {limit}"),
            ),
            0.75.. => (
                Sizing::MoreWouldNotHelp,
                "they slow each other down, for the server's locks or for processors".to_owned(),
            ),
            _ => (
                Sizing::Unknown,
                "more would help a little at best".to_owned(),
            ),
        };
        let held = |sums: &Use| match Duration::from_secs_f64(sums.hold()) {
            time if time < Duration::from_millis(10) => format!("{}µs", time.as_micros()),
            time => HumanDuration(time).to_string(),
        };
        let reason = format!(
            "callers wait, and a connection is held for {} with {:.0} busy and {} with {:.0}: {verdict}",
            held(low),
            low.level(),
            held(high),
            high.level(),
        );
        (sizing, reason)
    }
}
