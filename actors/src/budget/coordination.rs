//! The engine's side of a budget that several brokers share. It serves `tollgate::fleet`.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use secrecy::SecretString;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Budget;
use crate::sync::lock;
use crate::{BoxError, Result, Secret, ShareStats};

/// Whoever decides a broker's share. It is implemented by `tollgate::fleet::Fleet` alone.
pub trait Coordinator: Send + 'static {
    /// Refuses settings that cannot work with a budget of `max`.
    fn check(&self, max: usize) -> Result<()>;

    /// Keeps the share until it [is over](Share::over). The broker's shutdown waits for this.
    fn run(self: Box<Self>, share: Share) -> BoxFuture<'static, ()>;
}

/// What only a shared budget has.
#[derive(Default)]
pub(super) struct Coordinated {
    pub(super) stats: Mutex<ShareStats>,
    pub(super) changed: Notify,
}

/// Why a share has no connection at all.
pub(super) fn denial(share: &ShareStats) -> Option<String> {
    share.trouble.clone().filter(|_| share.connections == 0)
}

/// What a broker makes of a budget at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The budget's `max` in this broker's settings.
    pub max: usize,
    /// How many connections its pools would use now.
    pub demand: usize,
    /// Their demand without any caller.
    pub at_rest: usize,
}

/// A coordinator's hold on one budget. Without it, the broker gets nothing.
pub struct Share {
    pub(super) budget: Arc<Budget>,
    pub(super) coordinated: Arc<Coordinated>,
    pub(super) over: watch::Receiver<bool>,
}

impl Share {
    /// The budget's name.
    pub fn name(&self) -> &str {
        &self.budget.name
    }

    /// Looks at every pool that has or wants a connection.
    pub fn usage(&self) -> Usage {
        let (max, at_rest, members) = {
            let accounts = lock(&self.budget.accounts);
            let needy = accounts.needy();
            let empty = needy.filter(|id| accounts.account(*id).permits == 0);
            let members = accounts.holders().chain(empty.take(accounts.max()));
            let members = members.filter_map(|id| {
                let account = accounts.account(id);
                let pool = account.link.as_ref()?.pool.clone();
                Some((account.floor.unwrap_or(0), account.want.min(1), pool))
            });
            (accounts.max(), accounts.least(), Vec::from_iter(members))
        };
        let now = Instant::now();
        let beyond_floors = members.into_iter().filter_map(|(floor, least, pool)| {
            Some((pool.upgrade()?.demand(now).max(least)).saturating_sub(floor))
        });
        let beyond_floors: usize = beyond_floors.sum();
        let floors = lock(&self.budget.accounts).floors();
        Usage {
            max,
            demand: (floors + beyond_floors).max(at_rest).min(max),
            at_rest,
        }
    }

    /// Limits the broker to `stats.connections`. Gives the connections that it has, which from now
    /// on can only fall while they are above that.
    pub fn set(&self, stats: ShareStats) -> usize {
        let (limit, denied) = (stats.connections, denial(&stats));
        let earlier = std::mem::replace(&mut *lock(&self.coordinated.stats), stats);
        if earlier != *lock(&self.coordinated.stats) {
            self.budget.waker.wake_by_ref();
        }
        self.budget.change(|accounts, _| {
            accounts.set_share(limit);
            if denied != denial(&earlier) {
                accounts.wake_members();
            }
            accounts.used()
        })
    }

    /// Resolves when a connection has been wanted, opened or closed, or the settings have changed.
    pub async fn changed(&self) {
        self.coordinated.changed.notified().await;
    }

    /// Resolves when the broker has closed its last connection for good.
    pub async fn over(&self) {
        let _ = self.over.clone().wait_for(|over| *over).await;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(ShareStats {
            trouble: Some("this broker has left its fleet".to_owned()),
            ..ShareStats::default()
        });
    }
}

/// The password as it is now.
pub async fn reveal(secret: &Secret) -> Result<SecretString, BoxError> {
    (secret.0)().await
}
