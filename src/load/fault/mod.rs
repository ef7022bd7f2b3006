//! `--fault`: a relay between the broker and its servers, which misbehaves for a part of the run.

mod impact;
mod relay;
mod url;

use std::time::{Duration, Instant};

pub(super) use self::impact::{Impact, Witness};
pub(super) use self::relay::Relay;
use super::args::FaultArgs;
use crate::shell::Failure;

const USUAL_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Kind {
    /// Close every connection, and each new one at once
    Cut,
    /// Pass nothing on, in either direction, until the fault ends
    Stall,
    /// Add --fault-delay to each round trip
    Slow,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cut => "cut",
            Self::Stall => "stall",
            Self::Slow => "slow",
        }
    }
}

/// A fault, with its times from the start of the measured load.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) kind: Kind,
    pub(super) from: Duration,
    pub(super) until: Duration,
    /// Of a round trip, for [`Kind::Slow`].
    pub(super) delay: Duration,
}

impl Plan {
    /// Puts the fault in the middle of a run that lasts `run`.
    pub(super) fn new(args: &FaultArgs, run: Duration) -> Result<Option<Self>, Failure> {
        let Some(kind) = args.fault else {
            return Ok(None);
        };
        if args.fault_delay.is_some() && kind != Kind::Slow {
            return Err(Failure::usage("--fault-delay is only for --fault slow"));
        }
        let lasts = args.fault_for.unwrap_or(run / 3);
        if lasts >= run {
            return Err(Failure::usage(format!(
                "--fault-for ({lasts:?}) must be shorter than --duration ({run:?}), to leave time \
                 to recover"
            )));
        }
        let from = (run - lasts) / 2;
        Ok(Some(Self {
            kind,
            from,
            until: from + lasts,
            delay: args.fault_delay.unwrap_or(USUAL_DELAY),
        }))
    }

    pub(super) fn window(self, began: Instant) -> Window {
        Window {
            from: began + self.from,
            until: began + self.until,
        }
    }
}

/// When a fault lasts.
#[derive(Clone, Copy)]
pub(super) struct Window {
    from: Instant,
    until: Instant,
}
