//! One run from its broker's start to its shutdown.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use super::drive::{Drive, Length, Load};
use super::fault::Relay;
use super::pace::Rate;
use super::progress::{Progress, REDRAW};
use super::run::{Measured, Mode, Run};
use super::stage::Stages;
use super::started::Started;
use super::target::Target;
use super::work::Work;
use crate::shell::Failure;
use crate::shell::target::interruption;

/// How long connections get to close: after a run that ended by itself, and after Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(5);
const HASTE: Duration = Duration::from_millis(500);

pub(super) struct Runner {
    work: Arc<Work>,
    load: Load,
    warmup: Option<Duration>,
    signal: Shared<BoxFuture<'static, ()>>,
}

impl Runner {
    /// From here on, Ctrl-C or SIGTERM ends a run instead of the process.
    pub(super) fn new(work: Arc<Work>, load: Load, warmup: Option<Duration>) -> Self {
        let runner = Self {
            work,
            load,
            warmup: warmup.filter(|time| !time.is_zero()),
            signal: interruption().map(drop).boxed().shared(),
        };
        // The first look installs the handlers.
        runner.is_interrupted();
        runner
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.signal.clone().now_or_never().is_some()
    }

    pub(super) async fn run(&self, target: &Target, mode: Mode) -> Result<Run, Failure> {
        let started = target.start(mode, self.load.fault).await?;
        let measured = self.measure(&started, mode, target.ceiling).await;
        let interrupted = self.is_interrupted();
        let closed = match measured {
            Ok(_) => self.unless_interrupted(started.close(PATIENCE)).await,
            Err(_) => None,
        };
        // What cannot be closed in time goes with the process, and changes no figure.
        if closed.is_none() {
            let _ = started.close(HASTE).await;
        }
        // Only a whole shutdown can be blamed for what it left open.
        let leaked = match started.relay.as_ref().filter(|_| closed.is_some()) {
            Some(relay) => self.unless_interrupted(relay.leaked(PATIENCE)).await,
            None => None,
        };
        Ok(Run {
            mode,
            measured: measured?,
            interrupted,
            pools: started.pools()?,
            leaked,
            relay_trouble: started.relay.as_ref().and_then(Relay::trouble),
        })
    }

    async fn measure(
        &self,
        started: &Started,
        mode: Mode,
        ceiling: usize,
    ) -> Result<Measured, Failure> {
        // A wrong address or password ends the command at once, not after every caller's wait.
        if mode.is_pooled() {
            self.unless_interrupted(started.ready()).await.transpose()?;
        }
        let useful = mode
            .size()
            .map_or(0, |size| size.min(self.load.callers).min(ceiling));
        let filled = self.unless_interrupted(started.fill(useful)).await;
        let (mut load, closed_before) = (self.load, started.closed());
        if let Some(time) = self.warmup.filter(|_| !self.is_interrupted()) {
            let warmup = Load {
                length: Length::Time(time),
                fault: None,
                plots: false,
                stages: Stages::default(),
                rate: load.rate.map(|rate| match rate {
                    Rate::Staged(stages) => Rate::Steady(stages.peak()),
                    steady => steady,
                }),
                ..load
            };
            let warmup = self.drive("warming up".into(), started, warmup).await?;
            load.skip = warmup.totals.all.requests();
        }
        let title = match mode {
            Mode::Exclusive => "sharing off".into(),
            _ => mode.title(),
        };
        let measured = match self.is_interrupted() {
            true => Measured::default(),
            false => self.drive(title, started, load).await?,
        };
        Ok(Measured {
            closed_before,
            leases_before: u64::from(mode.is_pooled()) + filled.unwrap_or(0),
            ..measured
        })
    }

    async fn drive(
        &self,
        title: String,
        started: &Started,
        load: Load,
    ) -> Result<Measured, Failure> {
        let mut progress = Progress::new(title, load.length);
        let mut drive = Drive::start(started, &self.work, load)?;
        let fault = started.relay.as_ref().zip(drive.window);
        let mut injection = fault.map_or_else(JoinSet::new, |(relay, window)| relay.inject(window));
        let watch = async {
            loop {
                let redraw = Instant::now() + REDRAW;
                let sample = Some(drive.next_sample()).filter(|due| *due <= redraw);
                let wake = sample.unwrap_or(redraw).into();
                if timeout_at(wake, drive.finished()).await.is_ok() {
                    return;
                }
                if sample.is_some() {
                    drive.sample(started);
                }
                progress.show(drive.meter());
            }
        };
        self.unless_interrupted(join(injection.join_next(), watch))
            .await;
        injection.shutdown().await;
        let measured = drive.stop(started).await;
        started.relay.iter().for_each(Relay::lift);
        Ok(measured)
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.signal.clone() => None,
            outcome = work => Some(outcome),
        }
    }
}
