//! Keeping a replica's pool on the server whose position is known. One connection's answer stands for
//! all, but an address may lead to another server, or to one that has restarted with less.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::PoolCore;
use super::probe::ask;
use super::replicas::Replicas;
use super::spec::PoolSpec;
use crate::adapter::Position;
use crate::contract::adapter::erased::AnyConnection;
use crate::policy::failure::is_refusal;
use crate::sync::lock;
use crate::telemetry::counters::CloseReason;
use crate::{Error, ErrorKind, Result};

/// The least time on one server, or an address that takes turns would keep the pool reconnecting.
const STAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ReplicaServer {
    /// The replicas that the pool is one of, and which.
    pub(super) among: OnceLock<(Weak<Replicas>, usize)>,
    /// The server's name, unless it gives no position, and since when the pool is there.
    current: Mutex<Option<(Option<String>, Instant)>>,
}

impl ReplicaServer {
    fn among(&self) -> Option<(Arc<Replicas>, usize)> {
        let (all, nth) = self.among.get()?;
        Some((all.upgrade()?, *nth))
    }

    fn went_back(&self) {
        self.among().inspect(|(all, nth)| all.went_back(*nth));
    }
}

impl PoolCore {
    /// Asks a replica's new connection, which has this number, before it serves.
    pub(crate) async fn confirm_server(
        &self,
        spec: &PoolSpec,
        number: u64,
        connection: &mut dyn AnyConnection,
    ) -> Result<()> {
        if !spec.is_replica {
            return Ok(());
        }
        let server = &self.replica_server;
        let last = server.among().and_then(|(all, nth)| all.position(nth));
        let position = match ask(spec, connection).await {
            Err(error) if !is_refusal(&error) => return Err(error),
            answer => answer.ok(),
        };
        self.move_to(position.as_ref().map(Position::server), Some(number))?;
        if (position.zip(last)).is_some_and(|(position, last)| position.lacks_part_of(&last)) {
            server.went_back();
        }
        Ok(())
    }

    /// If this is another server than before, retires every connection but that with the number `except`.
    pub(super) fn move_to(&self, name: Option<&str>, except: Option<u64>) -> Result<()> {
        let mut current = lock(&self.replica_server.current);
        match &*current {
            None => {}
            Some((same, _)) if same.as_deref() == name => return Ok(()),
            Some((_, since)) if since.elapsed() < STAY => {
                let message = "the replica's address leads to more than one server";
                return Err(Error::new(ErrorKind::Connection, message));
            }
            Some(_) => {
                self.retire_all(CloseReason::Changed, except);
                self.replica_server.went_back();
            }
        }
        *current = Some((name.map(str::to_owned), Instant::now()));
        Ok(())
    }
}
