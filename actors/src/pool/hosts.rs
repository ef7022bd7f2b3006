//! A resource's hosts, and the order in which a connect tries them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::Error;
use crate::adapter::Factories;
use crate::contract::params::AnyParams;
use crate::sync::lock;

/// How long a host that let a connect time out is tried last. A host that refuses at once costs
/// nothing to try, and keeps its place.
const AVOIDED_FOR: Duration = Duration::from_secs(30);

pub(crate) struct Host {
    pub(crate) params: AnyParams,
    /// Which of the params' hosts this is.
    pub(crate) nth: usize,
    /// Shared by the hosts of one URL.
    pub(crate) factories: Arc<Factories>,
    /// The latest failure of a control connection to it.
    pub(crate) control_failure: Mutex<Option<(Instant, Error)>>,
}

pub(crate) struct Hosts {
    hosts: Vec<Host>,
    /// One for each host.
    ranks: Mutex<Vec<Rank>>,
    /// Whether the factories came with the resource, and not with the pool.
    has_own_factories: bool,
}

#[derive(Clone, Copy, Default)]
struct Rank {
    /// Above that of every host that was demoted earlier, or never.
    demotion: u64,
    timed_out: Option<Instant>,
}

impl Hosts {
    /// From each URL's params with the number of hosts in it, and each URL's factories if any.
    pub(crate) fn new(
        urls: impl IntoIterator<Item = (AnyParams, usize)>,
        factories: Option<Vec<Arc<Factories>>>,
    ) -> Self {
        let (mut hosts, has_own_factories) = (Vec::new(), factories.is_some());
        let mut brought = factories.into_iter().flatten();
        for (params, count) in urls {
            let factories = brought.next().unwrap_or_default();
            hosts.extend((0..count.max(1)).map(|nth| Host {
                params: params.clone(),
                nth,
                factories: factories.clone(),
                control_failure: Mutex::default(),
            }));
        }
        let ranks = Mutex::new(vec![Rank::default(); hosts.len()]);
        Self {
            hosts,
            ranks,
            has_own_factories,
        }
    }

    /// Keeps the adapter's state for the URLs that an update leaves as they were.
    pub(crate) fn inherit(&mut self, older: &Self) {
        if self.has_own_factories {
            return;
        }
        for host in &mut self.hosts {
            if let Some(same) = older.hosts.iter().find(|old| old.params == host.params) {
                host.factories = same.factories.clone();
            }
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.hosts.len()
    }

    pub(crate) fn get(&self, index: usize) -> &Host {
        &self.hosts[index]
    }

    /// As written, but for those that timed out or were demoted.
    pub(crate) fn order(&self, now: Instant) -> Vec<usize> {
        let ranks = lock(&self.ranks);
        let mut order = Vec::from_iter(0..ranks.len());
        order.sort_by_key(|index| {
            let Rank {
                demotion,
                timed_out,
            } = ranks[*index];
            (timed_out.filter(|at| now < *at + AVOIDED_FOR), demotion)
        });
        order
    }

    pub(crate) fn time_out(&self, index: usize, now: Instant) {
        lock(&self.ranks)[index].timed_out = Some(now);
    }

    pub(crate) fn demote(&self, index: usize) {
        let mut ranks = lock(&self.ranks);
        let latest = ranks.iter().map(|rank| rank.demotion).max();
        ranks[index].demotion = latest.unwrap_or(0) + 1;
    }
}
