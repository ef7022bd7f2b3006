//! Asking one server for its position, again and again.

use std::panic::Location;
use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;

use super::PoolCore;
use super::acquire::Acquire;
use super::check::probing;
use super::lease::AnyLease;
use super::spec::PoolSpec;
use crate::adapter::Position;
use crate::contract::adapter::erased::AnyConnection;
use crate::contract::guard::{guarded, within};
use crate::contract::wait::WaitOptions;
use crate::policy::failure::is_refusal;
use crate::{ErrorKind, Health, Result};

/// How long it waits for one of the pool's connections.
const PATIENCE: Duration = Duration::from_millis(400);

const WHAT: &str = "question for its position";

pub(super) async fn ask(spec: &PoolSpec, connection: &mut dyn AnyConnection) -> Result<Position> {
    guarded(
        WHAT,
        spec.briefly(WHAT, connection.position(!spec.is_replica)),
    )
    .await
}

pub(super) struct Probe<'a> {
    pool: &'a PoolCore,
    /// That of its last lease.
    host: usize,
    /// Only while all of the pool's connections are held, which must not take the replicas away too.
    control: Option<Box<dyn AnyConnection>>,
}

impl<'a> Probe<'a> {
    pub(super) fn new(pool: &'a PoolCore) -> Self {
        let (host, control) = (0, None);
        Self {
            pool,
            host,
            control,
        }
    }

    pub(super) async fn position(&mut self) -> Result<Position> {
        let Some(mut lease) = self.lease().await? else {
            return Box::pin(self.ask_on_control()).await;
        };
        let pooled = lease.pooled();
        (self.host, self.control) = (pooled.host, None);
        pooled.mark_dirty();
        let answer = ask(&pooled.spec, pooled.connection.get()).await;
        match &answer {
            Ok(_) => pooled.mark_answered(),
            Err(error) if is_refusal(error) => pooled.mark_finished(),
            Err(error) => pooled.mark_broken(error),
        }
        answer
    }

    /// `None` if all are held.
    async fn lease(&mut self) -> Result<Option<AnyLease>> {
        let options = WaitOptions {
            label: Some("replica lag".into()),
            ..probing()
        };
        let mut lease = pin!(Acquire::new(self.pool, Location::caller(), options));
        let mut patience = self.control.as_ref().map_or(PATIENCE, |_| Duration::ZERO);
        loop {
            let outcome = timeout(std::mem::replace(&mut patience, PATIENCE), &mut lease).await;
            match outcome {
                Ok(Err(error)) if error.kind() == ErrorKind::Overloaded && self.is_full() => {
                    return Ok(None);
                }
                Ok(lease) => return lease.map(Some),
                Err(_) if self.is_full() => return Ok(None),
                Err(_) => {}
            }
        }
    }

    fn is_full(&self) -> bool {
        let stats = self.pool.stats();
        stats.opening == 0 && !matches!(stats.health, Health::Suspended | Health::Stopped(_))
    }

    async fn ask_on_control(&mut self) -> Result<Position> {
        let spec = self.pool.spec();
        let mut control = match self.control.take() {
            Some(control) => control,
            None => {
                let what = "control connection";
                guarded(
                    what,
                    within(
                        spec.limits.connect_timeout,
                        what,
                        spec.connect_control(self.host),
                    ),
                )
                .await?
            }
        };
        let position = ask(&spec, &mut *control).await?;
        self.control = Some(control);
        Ok(position)
    }
}
