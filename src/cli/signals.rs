//! The signals that a long-running command answers.

use super::Failure;

#[derive(PartialEq, Eq)]
pub enum Signal {
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix has SIGHUP"))]
    Reload,
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix has SIGUSR2"))]
    Upgrade,
    Stop,
}

/// SIGHUP, SIGUSR2, SIGTERM and SIGINT, each caught from the start.
#[cfg(unix)]
pub struct Signals([tokio::signal::unix::Signal; 4]);

#[cfg(unix)]
impl Signals {
    pub fn new() -> Result<Self, Failure> {
        use tokio::signal::unix::{SignalKind as Kind, signal};

        let catch = |kind| {
            signal(kind).map_err(|error| Failure::failed(format!("cannot catch signals: {error}")))
        };
        Ok(Self([
            catch(Kind::hangup())?,
            catch(Kind::user_defined2())?,
            catch(Kind::terminate())?,
            catch(Kind::interrupt())?,
        ]))
    }

    pub async fn next(&mut self) -> Signal {
        let [hangup, upgrade, terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = hangup.recv() => Signal::Reload,
            _ = upgrade.recv() => Signal::Upgrade,
            _ = terminate.recv() => Signal::Stop,
            _ = interrupt.recv() => Signal::Stop,
        }
    }
}

#[cfg(not(unix))]
pub struct Signals;

#[cfg(not(unix))]
impl Signals {
    pub fn new() -> Result<Self, Failure> {
        Ok(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let _ = tokio::signal::ctrl_c().await;
        Signal::Stop
    }
}

impl Signals {
    /// Waits for SIGTERM or Ctrl-C, and ignores the others.
    pub async fn stop(&mut self) {
        while self.next().await != Signal::Stop {}
    }
}
