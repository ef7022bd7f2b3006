//! One run from its broker's start to its shutdown.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::drive::{Drive, Length, Load};
use super::measure::{Measured, Run};
use super::progress::{Progress, REDRAW};
use super::target::{Mode, Started, Target};
use super::work::Work;
use crate::cli::Failure;

/// How long connections get to close: after a run that ended by itself, and after Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(5);
const HASTE: Duration = Duration::from_millis(500);

pub(super) struct Runner {
    work: Arc<Work>,
    load: Load,
    warmup: Option<Duration>,
    ctrl_c: Shared<BoxFuture<'static, ()>>,
}

impl Runner {
    /// From here on, Ctrl-C ends a run instead of the process.
    pub(super) fn new(work: Arc<Work>, load: Load, warmup: Option<Duration>) -> Self {
        let ctrl_c = async {
            if tokio::signal::ctrl_c().await.is_err() {
                std::future::pending().await
            }
        };
        let runner = Self {
            work,
            load,
            warmup: warmup.filter(|time| !time.is_zero()),
            ctrl_c: ctrl_c.boxed().shared(),
        };
        // The first look installs the handler.
        runner.is_interrupted();
        runner
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.ctrl_c.clone().now_or_never().is_some()
    }

    pub(super) async fn run(&self, target: &Target, mode: Mode) -> Result<Run, Failure> {
        let started = target.start(mode).await?;
        let measured = self.measure(&started, mode).await;
        let interrupted = self.is_interrupted();
        let closed = match measured {
            Ok(_) => self.unless_interrupted(started.close(PATIENCE)).await,
            Err(_) => None,
        };
        // What cannot be closed in time goes with the process, and changes no figure.
        if closed.is_none() {
            let _ = started.close(HASTE).await;
        }
        let (type_name, pool) = started.stats();
        Ok(Run {
            mode,
            measured: measured?,
            interrupted,
            type_name,
            pool,
        })
    }

    async fn measure(&self, started: &Started, mode: Mode) -> Result<Measured, Failure> {
        // A wrong address or password ends the command at once, not after every caller's wait.
        if mode == Mode::Pooled {
            let ready = started.broker.ready(&started.name);
            self.unless_interrupted(ready).await.transpose()?;
        }
        let mut load = self.load;
        if let Some(time) = self.warmup.filter(|_| !self.is_interrupted()) {
            let length = Length::Time(time);
            let warmup = self.drive("warming up", started, Load { length, ..load });
            load.skip = warmup.await?.tally.requests();
        }
        match self.is_interrupted() {
            true => Ok(Measured::default()),
            false => self.drive(mode.name(), started, load).await,
        }
    }

    async fn drive(
        &self,
        title: &'static str,
        started: &Started,
        load: Load,
    ) -> Result<Measured, Failure> {
        let mut progress = Progress::new(title, load.length);
        let mut drive = Drive::start(started, &self.work, load)?;
        let watch = async {
            while tokio::time::timeout(REDRAW, drive.finished())
                .await
                .is_err()
            {
                progress.show(drive.meter());
            }
        };
        self.unless_interrupted(watch).await;
        Ok(drive.stop().await)
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.ctrl_c.clone() => None,
            outcome = work => Some(outcome),
        }
    }
}
