//! The signals that a long-running command answers.

#[derive(PartialEq, Eq)]
pub enum Signal {
    #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix has SIGHUP"))]
    Reload,
    Stop,
}

/// SIGHUP, SIGTERM and SIGINT, each caught from the start.
#[cfg(unix)]
pub struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    pub fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind as Kind, signal};

        Ok(Self([
            signal(Kind::hangup())?,
            signal(Kind::terminate())?,
            signal(Kind::interrupt())?,
        ]))
    }

    pub async fn next(&mut self) -> Signal {
        let [hangup, terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = hangup.recv() => Signal::Reload,
            _ = terminate.recv() => Signal::Stop,
            _ = interrupt.recv() => Signal::Stop,
        }
    }
}

#[cfg(not(unix))]
pub struct Signals;

#[cfg(not(unix))]
impl Signals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let _ = tokio::signal::ctrl_c().await;
        Signal::Stop
    }
}
