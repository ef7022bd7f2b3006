//! The task that holds a pool's one listening connection, for as long as it has subscribers.

use std::collections::{HashMap, HashSet};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::acquire::Acquire;
use super::lease::{AnyLease, OnReturn};
use super::subscriber::{Inbox, Subscriber};
use super::{PoolCore, is_lasting};
use crate::contract::adapter::erased::ListenCall;
use crate::contract::guard::guarded;
use crate::contract::wait::{CallSite, WaitOptions};
use crate::policy::failure::{is_lost, is_refusal};
use crate::sync::lock;
use crate::telemetry::counters::CloseReason;
use crate::{Error, ErrorKind, Notice, Result, Topic};

/// Only a ping finds a link that has died in silence.
const PING_EVERY: Duration = Duration::from_secs(2);

/// The pause after a connection that could not be had or could not subscribe.
const RETRY: Duration = Duration::from_millis(200);

/// How many notices are handed out before the subscribers get a turn.
const BATCH: usize = 64;

pub(super) type Commands = mpsc::UnboundedSender<Command>;

pub(super) enum Command {
    Join(u64, Member),
    Change(u64, Vec<Topic>, oneshot::Sender<Result<()>>),
    Leave(u64),
}

pub(super) struct Member {
    topics: Vec<Topic>,
    inbox: Arc<Inbox>,
    /// Until the server has confirmed its latest topics.
    caller: Option<oneshot::Sender<Result<()>>>,
    /// It has been subscribed on some connection.
    was_admitted: bool,
    /// That connection has ended, and it has not been told.
    has_gap: bool,
}

impl Member {
    fn fail(mut self, error: &Error) {
        self.inbox.end(error.clone());
        self.caller
            .take()
            .map(|caller| caller.send(Err(error.clone())));
    }
}

/// However the task ends, no subscriber is left waiting.
impl Drop for Member {
    fn drop(&mut self) {
        self.inbox.end(stopped());
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the broker's runtime has stopped")
}

/// Unsubscribes when it is dropped.
pub(super) struct Membership(u64, Commands);

impl Membership {
    pub(super) async fn change(&self, topics: Vec<Topic>) -> Result<()> {
        let (caller, confirmed) = oneshot::channel();
        let _ = self.1.send(Command::Change(self.0, topics, caller));
        let ended = |_| Error::new(ErrorKind::Stopped, "the subscription has ended");
        confirmed.await.map_err(ended)?
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let _ = self.1.send(Command::Leave(self.0));
    }
}

impl PoolCore {
    /// The subscriber keeps `handles` alive.
    pub(crate) async fn subscribe(
        &self,
        site: CallSite,
        topics: Vec<Topic>,
        handles: impl Send + Sync + 'static,
    ) -> Result<Subscriber> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let refuse = |kind, message: &str| Err(Error::new(kind, message).at(&self.name));
        if !self.adapter.listens() {
            let message = format!("the type `{}` has no subscriptions", self.adapter.name());
            return refuse(ErrorKind::Unsupported, &message);
        }
        if topics.is_empty() {
            return refuse(
                ErrorKind::Request,
                "name at least one topic to subscribe to",
            );
        }
        let (id, inbox) = (IDS.fetch_add(1, Relaxed), Arc::<Inbox>::default());
        let (caller, confirmed) = oneshot::channel();
        let member = Member {
            topics,
            inbox: inbox.clone(),
            caller: Some(caller),
            was_admitted: false,
            has_gap: false,
        };
        let membership = {
            let mut commands = lock(&self.subscriptions);
            commands.take_if(|commands| commands.is_closed());
            let commands = commands.get_or_insert_with(|| Hub::start(self, site));
            let _ = commands.send(Command::Join(id, member));
            Membership(id, commands.clone())
        };
        confirmed.await.map_err(|_| stopped())??;
        Ok(Subscriber {
            inbox,
            membership,
            _handles: Box::new(handles),
        })
    }
}

struct Hub {
    pool: Arc<PoolCore>,
    site: CallSite,
    commands: mpsc::UnboundedReceiver<Command>,
    /// Those whose topics the present connection has yet to confirm.
    joining: HashMap<u64, Member>,
    members: HashMap<u64, Member>,
    /// What the present connection has subscribed to, and for whom.
    topics: HashMap<Topic, HashMap<u64, Arc<Inbox>>>,
    /// Those among them that may have lost their last subscriber.
    deserted: Vec<Topic>,
}

impl Hub {
    fn start(pool: &PoolCore, site: CallSite) -> Commands {
        let (sender, commands) = mpsc::unbounded_channel();
        let hub = Self {
            pool: pool.shared(),
            site,
            commands,
            joining: HashMap::new(),
            members: HashMap::new(),
            topics: HashMap::new(),
            deserted: Vec::new(),
        };
        pool.runtime.spawn(hub.run());
        sender
    }

    async fn run(mut self) {
        let (pool, mut pause) = (self.pool.clone(), Duration::ZERO);
        loop {
            let options = WaitOptions {
                label: Some("subscriptions".into()),
                ..WaitOptions::default()
            };
            let acquire = Acquire::new(&*pool, self.site, options);
            let mut next = pin!(async move {
                sleep(pause).await;
                acquire.await
            });
            let lease = loop {
                if self.is_done() {
                    return;
                }
                tokio::select! {
                    lease = &mut next => break lease,
                    Some(command) = self.commands.recv() => self.obey(command),
                }
            };
            let began = Instant::now();
            let outcome = match lease {
                Ok(lease) => self.listen_on(lease).await,
                Err(error) => Err(error),
            };
            self.joining.extend(self.members.drain());
            (self.joining.values_mut()).for_each(|one| one.has_gap = one.was_admitted);
            (self.topics, self.deserted) = Default::default();
            let closed = pool.shelf.closed().map(|(error, _)| error);
            let Some(error) = closed.clone().or(outcome.err()) else {
                pause = Duration::ZERO;
                continue;
            };
            // Newcomers share a lease's fate, and also get the spare attempt of a request.
            let has_spare = is_lost(&error) && pause.is_zero();
            let fails = |_: &u64, one: &mut Member| {
                closed.is_some() || (one.caller.is_some() && !has_spare)
            };
            (self.joining.extract_if(fails)).for_each(|(_, member)| member.fail(&error));
            pause = match is_lasting(&error) {
                true => Duration::from_secs(5),
                false => RETRY
                    .saturating_sub(began.elapsed())
                    .max(Duration::from_millis(1)),
            };
        }
    }

    /// Ends under the pool's lock, so that a newcomer either is seen here or starts the next task.
    fn is_done(&mut self) -> bool {
        if !self.joining.is_empty() || !self.members.is_empty() {
            return false;
        }
        let mut sender = lock(&self.pool.subscriptions);
        sender.take_if(|_| self.commands.is_empty());
        sender.is_none()
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Join(id, member) => drop(self.joining.insert(id, member)),
            Command::Change(id, topics, caller) => {
                if let Some(mut member) = self.withdraw(id, &topics) {
                    (member.topics, member.caller) = (topics, Some(caller));
                    self.joining.insert(id, member);
                }
            }
            Command::Leave(id) => drop(self.withdraw(id, &[])),
        }
    }

    /// Takes a member out, and off all its topics but those that it `keeps`.
    fn withdraw(&mut self, id: u64, keeps: &[Topic]) -> Option<Member> {
        let member = (self.members.remove(&id)).or_else(|| self.joining.remove(&id))?;
        let keeps = HashSet::<_>::from_iter(keeps);
        for topic in member.topics.iter().filter(|one| !keeps.contains(one)) {
            if let Some(inboxes) = self.topics.get_mut(topic) {
                inboxes.remove(&id);
                self.deserted
                    .extend(inboxes.is_empty().then(|| topic.clone()));
            }
        }
        Some(member)
    }

    /// Ends without an error when nobody is left, or the connection is retired.
    async fn listen_on(&mut self, mut lease: AnyLease) -> Result<()> {
        let pool = self.pool.clone();
        let index = lease.pooled().index;
        lease.pooled().timed_from = None;
        pool.shelf.excuse_from_leaks(index);
        // To replace it would leave a gap, which only the way back from a fallback is worth.
        if lease.pooled().host == 0 {
            pool.shelf.excuse_from_lifetime(index);
        }
        let outcome = tokio::select! {
            outcome = guarded("subscription", self.serve(&mut lease)) => outcome,
            () = until_retired(&pool, index) => Ok(()),
        };
        let pooled = lease.pooled();
        match &outcome {
            Err(error) if !is_refusal(error) => {
                pooled.mark_broken(error);
                pool.lost_connection();
            }
            _ => pooled.on_return = OnReturn::Close(CloseReason::Discarded),
        }
        outcome.map_err(|error| error.at(&pool.name))
    }

    async fn serve(&mut self, lease: &mut AnyLease) -> Result<()> {
        let mut ping = pin!(sleep(PING_EVERY));
        loop {
            while let Ok(command) = self.commands.try_recv() {
                self.obey(command);
            }
            self.admit(lease).await?;
            if self.members.is_empty() {
                return Ok(());
            }
            let mut deserted = std::mem::take(&mut self.deserted);
            deserted.retain(|topic| {
                self.topics.get(topic).is_some_and(HashMap::is_empty)
                    && self.topics.remove(topic).is_some()
            });
            if !deserted.is_empty() {
                self.call(lease, ListenCall::Unsubscribe(deserted)).await?;
            }
            let pooled = lease.pooled();
            let batch = poll_fn(|cx| {
                for count in 0..BATCH {
                    match pooled.connection.get().poll_notice(cx) {
                        Poll::Ready(notice) => hand_out(&self.topics, notice?),
                        Poll::Pending if count == 0 => return Poll::Pending,
                        Poll::Pending => break,
                    }
                }
                Poll::Ready(Ok(()))
            });
            tokio::select! {
                outcome = batch => {
                    outcome.map_err(|error| pooled.spec.error(error, ErrorKind::Connection))?;
                    tokio::task::yield_now().await;
                }
                Some(command) = self.commands.recv() => self.obey(command),
                () = &mut ping => {
                    let began = Instant::now();
                    let answer = self.call(lease, ListenCall::Ping).await;
                    self.pool.pinged(&answer, began);
                    answer?;
                    ping.set(sleep(PING_EVERY));
                }
            }
        }
    }

    /// Subscribes for all who are joining at once, or one by one to find whom the server refuses.
    async fn admit(&mut self, lease: &mut AnyLease) -> Result<()> {
        let is_wrong = |error: &Error| is_refusal(error) && error.kind() != ErrorKind::Overloaded;
        let ids = Vec::from_iter(self.joining.keys().copied());
        match self.add_topics(lease, &ids).await {
            Err(error) if !is_wrong(&error) => return Err(error),
            _ => {}
        }
        for id in ids {
            let outcome = match self.add_topics(lease, &[id]).await {
                Err(error) if !is_wrong(&error) => return Err(error),
                outcome => outcome,
            };
            if let Err(error) = outcome {
                let error = error.at(&self.pool.name);
                (self.withdraw(id, &[]).into_iter()).for_each(|member| member.fail(&error));
            }
            let Some(mut member) = self.joining.remove(&id) else {
                continue;
            };
            for topic in &member.topics {
                (self.topics.entry(topic.clone()).or_default()).insert(id, member.inbox.clone());
            }
            if std::mem::take(&mut member.has_gap) {
                member.inbox.push(Notice::Missed);
            }
            member.was_admitted = true;
            member.caller.take().map(|caller| caller.send(Ok(())));
            self.members.insert(id, member);
        }
        Ok(())
    }

    async fn add_topics(&mut self, lease: &mut AnyLease, ids: &[u64]) -> Result<()> {
        let wanted = ids.iter().flat_map(|id| &self.joining[id].topics);
        let new: HashSet<_> = wanted
            .filter(|one| !self.topics.contains_key(one))
            .cloned()
            .collect();
        if !new.is_empty() {
            self.call(lease, ListenCall::Subscribe(new.iter().cloned().collect()))
                .await?;
        }
        self.topics
            .extend(new.into_iter().map(|topic| (topic, HashMap::new())));
        Ok(())
    }

    async fn call(&self, lease: &mut AnyLease, call: ListenCall) -> Result<()> {
        let pooled = lease.pooled();
        (pooled
            .spec
            .briefly("subscription", pooled.connection.get().listen(call)))
        .await
    }
}

/// Nobody signals the end of `max_lifetime`, which is what leads back from a fallback.
async fn until_retired(pool: &PoolCore, index: u32) {
    while timeout(PING_EVERY, pool.retired(index)).await.is_err() {}
}

fn hand_out(topics: &HashMap<Topic, HashMap<u64, Arc<Inbox>>>, notice: Notice) {
    let push = |inboxes: &HashMap<_, Arc<Inbox>>| {
        (inboxes.values()).for_each(|inbox| inbox.push(notice.clone()));
    };
    match &notice {
        Notice::Message(message) => topics.get(message.topic()).into_iter().for_each(push),
        Notice::Missed => topics.values().for_each(push),
    }
}
