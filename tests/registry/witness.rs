//! An adapter that notes each call, and fails those that it is told to.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tollgate::adapter::{Address, ConnectContext, ResourceContext};
use tollgate::{Adapter, BoxError};

#[derive(Clone, Default)]
pub struct Witness(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    calls: Vec<String>,
    failing: &'static str,
}

/// How often its resource has been enabled.
#[derive(Default)]
struct Factory(AtomicUsize);

impl Witness {
    pub fn fail(&self, call: &'static str) {
        self.0.lock().unwrap().failing = call;
    }

    /// The calls since the last time, without the pings.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap().calls)
    }

    fn note(&self, call: String) -> Result<(), BoxError> {
        let mut notes = self.0.lock().unwrap();
        let fails = !notes.failing.is_empty() && call.starts_with(notes.failing);
        notes.calls.push(call);
        if fails {
            Err("told to fail".into())
        } else {
            Ok(())
        }
    }
}

impl Adapter for Witness {
    const NAME: &'static str = "witness";
    type Params = String;
    type Connection = ();

    fn parse(&self, address: &Address<'_>) -> Result<String, BoxError> {
        Ok(address.url().to_owned())
    }

    async fn connect(&self, context: &ConnectContext<'_, String>) -> Result<(), BoxError> {
        if context.params().ends_with("mute") {
            std::future::pending::<()>().await;
        }
        if context.params().ends_with("far") {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.note(
            context
                .password()
                .map_or("connect".into(), |word| format!("connect {word}")),
        )
    }

    async fn ping(&self, (): &mut ()) -> Result<(), BoxError> {
        Ok(())
    }

    async fn disconnect(&self, (): ()) {
        let _ = self.note("disconnect".into());
    }

    async fn enable(&self, resource: &ResourceContext<'_, String>) -> Result<(), BoxError> {
        let times = resource.factory::<Factory>().0.fetch_add(1, SeqCst) + 1;
        self.note(format!("enable {} #{times}", resource.name()))
    }

    async fn started(&self, _: &ResourceContext<'_, String>) -> Result<(), BoxError> {
        self.note("started".into())
    }

    async fn disable(&self, _: &ResourceContext<'_, String>) -> Result<(), BoxError> {
        self.note("disable".into())
    }
}
