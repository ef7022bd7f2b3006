//! The task of one shared budget. It decides the share beside the link to etcd and never waits for
//! it, so a part is given up on time however etcd fails.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::Txn;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tollgate_actors::internal::{Coordinator, Share};
use tollgate_actors::log;

use super::Fleet;
use super::link::{Known, Link};
use super::records::{Prefix, Records};
use super::share::{Claimant, Facts, Keys, Verdict};
use crate::{Error, ErrorKind, PeerStats, Result, ShareStats};

/// The least time between two tries to free the floors of earlier brokers with the same id.
const SWEEP: Duration = Duration::from_secs(1);

const KEPT_WAITING: &str = "other brokers still claim the place of its floor; their callers have not \
                            returned their leases, or they died less than `share_ttl` ago";

impl Coordinator for Fleet {
    fn check(&self, max: usize) -> Result<()> {
        (self.fault(max)).map_or(Ok(()), |(_, fault)| {
            Err(Error::new(ErrorKind::Settings, fault))
        })
    }

    fn run(self: Box<Self>, share: Share) -> BoxFuture<'static, ()> {
        run(*self, share).boxed()
    }
}

async fn run(fleet: Fleet, share: Share) {
    let prefix = Prefix::new(&fleet.name, share.name());
    let (known, mut news) = watch::channel(Known::default());
    let (writes, mut to_write) = watch::channel(Vec::new());
    let mut member = Member::new(&fleet, prefix.clone(), &share);
    log!(
        info,
        budget = share.name(),
        broker = member.name,
        "joining the fleet"
    );
    let mut link = Link::new(fleet, prefix, known);
    tokio::select! {
        biased;
        () = share.over() => {}
        never = member.run(&mut news, &writes) => match never {},
        never = link.run(&mut to_write) => match never {},
    }
    if let Err(cause) = link.leave().await {
        let budget = share.name();
        log!(
            warn,
            budget,
            cause,
            "the share stays taken until it expires"
        );
    }
}

struct Member<'a> {
    share: &'a Share,
    prefix: Prefix,
    name: String,
    /// How the names of brokers with its id begin.
    lineage: Option<String>,
    floor: usize,
    claimant: Claimant,
    next_sweep: Instant,
    /// As last logged.
    trouble: Option<String>,
    fleet_max: Option<usize>,
}

impl<'a> Member<'a> {
    fn new(fleet: &Fleet, prefix: Prefix, share: &'a Share) -> Self {
        // The space sets the names with an id apart from all others.
        let lineage = fleet.id.as_ref().map(|id| format!("{id} "));
        let origin = lineage.clone().unwrap_or_else(|| {
            let host = gethostname::gethostname();
            let host = host.to_string_lossy().replace(['/', ' '], "-");
            format!("{host}:{}:", std::process::id())
        });
        let name = format!("{origin}{:08x}", fastrand::u32(..));
        Self {
            claimant: Claimant::new(name.clone(), fleet.floor, fleet.times()),
            floor: fleet.floor,
            next_sweep: Instant::now(),
            trouble: None,
            fleet_max: None,
            share,
            prefix,
            name,
            lineage,
        }
    }

    async fn run(
        &mut self,
        news: &mut watch::Receiver<Known>,
        writes: &watch::Sender<Vec<Txn>>,
    ) -> Infallible {
        loop {
            let transactions = self.decide(&news.borrow_and_update(), Instant::now());
            if !transactions.is_empty() {
                writes.send_replace(transactions);
            }
            sleep(self.claimant.breather()).await;
            tokio::select! {
                Ok(()) = news.changed() => {}
                () = self.share.changed() => {}
                Some(()) = OptionFuture::from(self.claimant.next().map(sleep_until)) => {}
            }
        }
    }

    fn decide(&mut self, known: &Known, now: Instant) -> Vec<Txn> {
        let (usage, nothing) = (self.share.usage(), Records::default());
        let records = known.records.as_ref().unwrap_or(&nothing);
        let facts = Facts {
            view: &records.view,
            is_whole: known.records.is_some() && records.unreadable.is_empty(),
            terms: known.terms,
            max: usage.max,
            demand: usage.demand,
            at_rest: usage.at_rest,
        };
        let verdict = self.claimant.decide(&facts, now);
        let mut stats = self.stats(known, records, &verdict);
        stats.trouble = self.trouble(known, records, &verdict, usage.at_rest);
        self.log(&stats, usage.max);
        let used = self.share.set(stats);

        let write = self.claimant.write(used, now);
        let write = write.map(|write| self.prefix.transaction(&self.name, &write));
        let mut transactions = Vec::from_iter(write);
        if let Some(lineage) = self.lineage.as_ref().filter(|_| self.next_sweep <= now) {
            let is_predecessor = |(name, keys): &(&String, &Keys)| {
                name.starts_with(lineage) && **name != self.name && keys.rest.is_none()
            };
            for (name, keys) in records.view.iter().filter(is_predecessor) {
                transactions.push(self.prefix.withdrawal(name, keys.revisions()));
                self.next_sweep = now + SWEEP;
            }
        }
        transactions
    }

    /// Why the broker does not get what it needs, the gravest cause first.
    fn trouble(
        &self,
        known: &Known,
        records: &Records,
        verdict: &Verdict,
        at_rest: usize,
    ) -> Option<String> {
        let unreadable = records.unreadable.first().map(|key| {
            format!(
                "the key {key:?} in etcd is not one that this Tollgate reads; upgrade it, or \
                 delete the key"
            )
        });
        let crowded_out = verdict.crowded_out.map(|(floors, silent)| {
            let (floor, max) = (self.floor, verdict.fleet_max);
            let silent = match silent {
                0 => String::new(),
                _ => format!(
                    "; dead or cut-off brokers hold {silent} of that, which `id_env` would free at \
                     their restart"
                ),
            };
            format!(
                "its `floor` of {floor} does not fit: the fleet's `max` is {max}, and other \
                 brokers' floors take {floors}{silent}"
            )
        });
        let too_small = (verdict.floor > 0 && verdict.due < at_rest).then(|| {
            format!(
                "its share is below the {at_rest} that its pools' minimums need, so they are void"
            )
        });
        (known.failure.clone())
            .or(unreadable)
            .or(crowded_out)
            .or_else(|| known.refusal.clone())
            .or_else(|| verdict.kept_waiting.then(|| KEPT_WAITING.to_owned()))
            .or(too_small)
    }

    fn stats(&self, known: &Known, records: &Records, verdict: &Verdict) -> ShareStats {
        let peer = |(name, keys): (&String, &Keys)| {
            let mut peer = PeerStats::default();
            (peer.name, peer.silent) = (name.clone(), keys.rest.is_none());
            (peer.floor, peer.share) = (keys.floor(), keys.floor() + keys.claim());
            peer.wants = keys.floor() + keys.rest.map_or(0, |rest| rest.value.want);
            peer
        };
        let mut stats = ShareStats::default();
        stats.broker.clone_from(&self.name);
        (stats.floor, stats.connections) = (verdict.floor, verdict.floor + verdict.rest);
        (stats.demand, stats.fleet_max) = (verdict.demand, verdict.fleet_max);
        stats.connected = known.connected;
        stats.brokers = records.view.iter().map(peer).collect();
        stats
    }

    fn log(&mut self, stats: &ShareStats, max: usize) {
        let (budget, broker, share) = (self.share.name(), &*self.name, stats.connections);
        if self.trouble != stats.trouble {
            self.trouble.clone_from(&stats.trouble);
            match &stats.trouble {
                Some(cause) => log!(warn, budget, broker, share, "{cause}"),
                None => {
                    log!(info, budget, broker, "nothing holds the share back")
                }
            }
        }
        let fleet_max = stats.fleet_max;
        if self.fleet_max.replace(fleet_max) != Some(fleet_max) && fleet_max < max {
            log!(
                warn,
                budget,
                max,
                fleet_max,
                "another broker has a lower `max`, which holds"
            );
        }
    }
}
