//! A broker's line to etcd: it keeps the leases alive, the view current and the writes going.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Client, Error, EventType, GetOptions, Txn, WatchOptions};
use futures_util::future::try_join_all;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Fleet;
use super::connect::{call, cause, connect};
use super::records::{Prefix, Records};
use super::share::Term;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// How long a shutdown tries to free the share. That outlasts an election in etcd.
const LEAVING: Duration = Duration::from_millis(2500);

/// gRPC's code for a lease that is gone.
const NOT_FOUND: i32 = 5;

/// gRPC's codes for a missing permission, and for a store that is full.
const REFUSALS: [i32; 2] = [7, 8];

/// What the link has found out.
#[derive(Default)]
pub(super) struct Known {
    /// `None` until etcd has answered.
    pub(super) records: Option<Records>,
    /// The floor's lease and the rest's.
    pub(super) terms: [Option<Term>; 2],
    pub(super) connected: bool,
    /// Why no member serves, once all have been tried.
    pub(super) failure: Option<String>,
    /// Why the last write was refused, if another member would refuse it too.
    pub(super) refusal: Option<String>,
}

pub(super) struct Link {
    fleet: Fleet,
    prefix: Prefix,
    known: watch::Sender<Known>,
    /// Which member to talk to, and its client once there is one.
    member: (usize, Option<Client>),
    /// The deadline of each call. It leaves time to try other members before the share is given up.
    patience: Duration,
    /// A write has found that, perhaps long before the lease's renewal would.
    lease_is_gone: Notify,
}

/// Resolves only with the cause of a failure.
type Failure = Result<Infallible, String>;

impl Link {
    pub(super) fn new(fleet: Fleet, prefix: Prefix, known: watch::Sender<Known>) -> Self {
        let beat = fleet.times()[1].renew_after;
        Self {
            member: (fastrand::usize(..fleet.etcd.len()), None),
            patience: beat.clamp(Duration::from_secs(1), Duration::from_secs(5)),
            lease_is_gone: Notify::new(),
            fleet,
            prefix,
            known,
        }
    }

    /// Only the latest of the `writes` is made.
    pub(super) async fn run(&mut self, writes: &mut watch::Receiver<Vec<Txn>>) -> Infallible {
        let (mut causes, mut pause) = (Vec::new(), FIRST_PAUSE);
        loop {
            let began = Instant::now();
            let Err(cause) = self.serve(writes).await;
            // One that fails soon after each connect, as when its watch is refused, is not serving.
            if self.known.borrow().connected && began.elapsed() > 2 * self.patience {
                (causes, pause) = (Vec::new(), FIRST_PAUSE);
            }
            causes.push(self.move_on(&cause));
            let all_failed = causes.len() == self.fleet.etcd.len();
            self.known.send_modify(|known| {
                known.connected = false;
                if all_failed {
                    causes.sort();
                    known.failure = Some(format!("etcd fails ({})", causes.join("; ")));
                }
            });
            if all_failed {
                causes.clear();
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                pause = (2 * pause).min(LONGEST_PAUSE).min(self.patience);
            }
        }
    }

    /// Revokes both leases, and with them the keys. Says why if no member would do it in time.
    pub(super) async fn leave(&mut self) -> Result<(), String> {
        let leases = Vec::from_iter(self.known.borrow().terms.into_iter().flatten());
        let deadline = Instant::now() + LEAVING;
        while !leases.is_empty() {
            let limit = (LEAVING / 3).min(deadline - Instant::now());
            let revoked = async {
                let client = self.client().await?.lease_client();
                let revoke = async |term: &Term| match client.clone().revoke(term.lease).await {
                    Err(Error::GRpcStatus(status)) if status.code() as i32 == NOT_FOUND => Ok(()),
                    other => other.map(drop),
                };
                (try_join_all(leases.iter().map(revoke)).await).map_err(|error| cause(&error))
            };
            let revoked = timeout(limit, revoked).await;
            let Err(cause) = revoked.unwrap_or_else(|_| Err("no answer".to_owned())) else {
                break;
            };
            let cause = self.move_on(&cause);
            if Instant::now() + 2 * FIRST_PAUSE >= deadline {
                return Err(cause);
            }
            sleep(FIRST_PAUSE).await;
        }
        Ok(())
    }

    async fn client(&mut self) -> Result<Client, String> {
        let client = match self.member.1.take() {
            Some(client) => client,
            None => connect(&self.fleet, &self.fleet.etcd[self.member.0], self.patience).await?,
        };
        Ok(self.member.1.insert(client).clone())
    }

    /// Turns to the next member, and gives the cause with the name of this one.
    fn move_on(&mut self, cause: &str) -> String {
        let member = &self.fleet.etcd[self.member.0];
        tollgate_actors::log!(debug, member, cause, "a member of etcd failed");
        self.member = ((self.member.0 + 1) % self.fleet.etcd.len(), None);
        format!("{member}: {cause}")
    }

    async fn serve(&mut self, writes: &mut watch::Receiver<Vec<Txn>>) -> Failure {
        let client = self.client().await?;
        // First, since this is what a user without permission is refused.
        let revision = self.load(&client).await?;
        self.renew(&client, true).await?;
        self.known
            .send_modify(|known| (known.connected, known.failure) = (true, None));
        tokio::select! {
            failure = self.follow(&client, revision) => failure,
            failure = self.keep_alive(&client) => failure,
            failure = self.write(&client, writes) => failure,
        }
    }

    /// Replaces the view, and gives its revision.
    async fn load(&self, client: &Client) -> Result<i64, String> {
        let (mut client, all) = (client.kv_client(), Some(GetOptions::new().with_prefix()));
        let reply = call(self.patience, client.get(self.prefix.as_str(), all)).await?;
        let revision = reply.header().ok_or("a reply has no revision")?.revision();
        let mut records = Records::default();
        (reply.kvs().iter()).for_each(|record| records.apply(&self.prefix, record, false));
        self.known
            .send_modify(|known| known.records = Some(records));
        Ok(revision)
    }

    async fn follow(&self, client: &Client, mut revision: i64) -> Failure {
        loop {
            let options = WatchOptions::new().with_prefix();
            let options = Some(options.with_start_revision(revision + 1));
            let mut watcher = client.watch_client();
            let watch = watcher.watch(self.prefix.as_str(), options);
            let mut watch = call(self.patience, watch).await?;
            // Some versions of etcd lose events around a compaction, and do not say so.
            let trusted = self.fleet.times()[1].ttl.mul_f64(3.0 + fastrand::f64());
            let end = Instant::now() + trusted;
            while let Ok(news) = timeout_at(end, watch.message()).await {
                let news = news.map_err(|error| cause(&error))?;
                let news = news.ok_or("the watch has ended")?;
                if news.compact_revision() > 0 {
                    tollgate_actors::log!(debug, revision, "the watch was compacted");
                    sleep(FIRST_PAUSE).await;
                    break;
                }
                if news.canceled() {
                    return Err(format!("the watch was cancelled: {}", news.cancel_reason()));
                }
                // All at once: etcd never splits a revision, and a part of one is no view.
                self.known.send_modify(|known| {
                    let records = known.records.get_or_insert_default();
                    for event in news.events() {
                        let deleted = event.event_type() == EventType::Delete;
                        (event.kv().iter())
                            .for_each(|one| records.apply(&self.prefix, one, deleted));
                    }
                });
            }
            revision = self.load(client).await?;
        }
    }

    async fn keep_alive(&self, client: &Client) -> Failure {
        let beat = self.fleet.times()[1].renew_after;
        loop {
            let renewed = self.known.borrow().terms[1].map(|term| term.renewed);
            let due = renewed.map_or_else(Instant::now, |at| at + beat);
            let both = timeout_at(due, self.lease_is_gone.notified()).await.is_ok();
            self.renew(client, both).await?;
        }
    }

    /// Renews the leases that are due, or `both`, and replaces those that have expired.
    async fn renew(&self, client: &Client, both: bool) -> Result<(), String> {
        let (mut leases, mut keys) = (client.lease_client(), client.kv_client());
        for (index, times) in self.fleet.times().into_iter().enumerate() {
            let (term, renewed) = (self.known.borrow().terms[index], Instant::now());
            if term.is_some_and(|term| !both && renewed < term.renewed + times.renew_after) {
                continue;
            }
            let note = |term| self.known.send_modify(|known| known.terms[index] = term);
            let lease = async {
                if let Some(Term { lease, .. }) = term {
                    match leases.keep_alive(lease).await {
                        Err(Error::LeaseKeepAliveError(_)) => {
                            let (prefix, part) = (self.prefix.as_str(), ["floor", "rest"][index]);
                            tollgate_actors::log!(
                                warn,
                                prefix,
                                part,
                                "a part of the share has expired in etcd"
                            );
                            note(None);
                        }
                        other => return other.map(|_| lease),
                    }
                }
                let seconds = times.ttl.as_secs_f64().ceil() as i64;
                Ok(leases.grant(seconds, None).await?.id())
            };
            let lease = call(self.patience, lease).await?;
            // A leader that has been deposed and does not know it still renews leases. It cannot
            // answer this read, which needs a quorum.
            call(self.patience, keys.get(self.prefix.as_str(), None)).await?;
            note(Some(Term { lease, renewed }));
        }
        Ok(())
    }

    async fn write(&self, client: &Client, writes: &mut watch::Receiver<Vec<Txn>>) -> Failure {
        loop {
            writes.changed().await.map_err(|error| error.to_string())?;
            let transactions = writes.borrow_and_update().clone();
            for transaction in transactions {
                let refusal = async {
                    match client.kv_client().txn(transaction).await {
                        Err(Error::GRpcStatus(status))
                            if REFUSALS.contains(&status.code().into()) =>
                        {
                            Ok(Some(format!("etcd refuses writes ({})", status.message())))
                        }
                        Err(Error::GRpcStatus(status)) if status.code() as i32 == NOT_FOUND => {
                            self.lease_is_gone.notify_one();
                            Ok(None)
                        }
                        other => other.map(|_| None),
                    }
                };
                let refusal = call(self.patience, refusal).await?;
                self.known.send_modify(|known| known.refusal = refusal);
            }
        }
    }
}
