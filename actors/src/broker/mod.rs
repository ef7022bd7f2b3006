//! The user's handle on a broker.

pub(crate) mod admin;
pub(crate) mod builder;
mod changes;
mod inspecting;
#[cfg(feature = "tower")]
pub(crate) mod service;
pub(crate) mod untyped_lease;

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use ractor::{ActorRef, MessagingErr};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::contract::data::request::Op;
use crate::contract::names::is_name;
use crate::contract::wait::{CallSite, WaitOptions};
use crate::pool::handle::Route;
use crate::routing::BrokerState;
use crate::routing::callers::{Caller, Destination, ReplyTo, Sent, SentCallback};
use crate::routing::pools::Purpose;
use crate::time::{HumanDuration, LONGEST};
use crate::tree::Mail;
use crate::tree::broker::BrokerMessage;
use crate::{
    Adapter, BrokerBuilder, Error, ErrorKind, Events, Pool, Reply, Request, Resource, Result,
    Stats, Subscriber, Topic, TypeStats,
};

/// How many messages may be on their way to the actor or, as sent requests, unanswered.
pub(super) const MOST_SENT: usize = 100_000;

/// A handle on a running broker. It is cheap to clone.
///
/// A *target* is a resource's name, or a URL used directly. URLs with equal params share a pool.
///
/// Dropping the last handle, [`Pool`] handles included, shuts the broker down in the background.
/// Use [`shutdown`](Self::shutdown) to wait for that.
#[derive(Clone)]
pub struct Broker(pub(crate) Arc<Handle>);

pub(crate) struct Handle {
    shared: Arc<BrokerState>,
    pub(crate) actor: ActorRef<Mail<BrokerMessage>>,
    /// For a handle on which some names stand for others: those, and the handle that it comes from.
    aliases: Option<(BTreeMap<String, String>, Broker)>,
}

impl Handle {
    #[inline]
    fn resolve<'a>(&'a self, target: &'a str) -> &'a str {
        let aliases = self.aliases.as_ref();
        (aliases.and_then(|(names, _)| names.get(target))).map_or(target, String::as_str)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.aliases.is_none() {
            let _ = self.actor.cast(Mail::Message(BrokerMessage::Close));
        }
    }
}

impl Broker {
    /// A builder without any adapter.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::new()
    }

    /// A handle on the target's pool, for leases with the driver's own client.
    ///
    /// # Errors
    ///
    /// [`UnknownTarget`](ErrorKind::UnknownTarget), also when the target's type is not `A`.
    pub async fn pool<A: Adapter>(&self, target: &str) -> Result<Pool<A>> {
        Pool::new(self.route(target).await?, self.0.clone())
    }

    /// Reads from a target.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no connection, but the request may have run.
    #[track_caller]
    pub fn get(
        &self,
        target: &str,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Reply>> + Send {
        self.exchange(Op::Get, Location::caller(), target, request.into())
    }

    /// Writes to a target.
    ///
    /// # Errors
    ///
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if the write may have reached the server and
    /// its reply was lost. It is not repeated unless it is [idempotent](Request::idempotent).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no connection, but the write may have happened.
    #[track_caller]
    pub fn put(
        &self,
        target: &str,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Reply>> + Send {
        self.exchange(Op::Put, Location::caller(), target, request.into())
    }

    /// Sends a get to the broker actor and returns at once, from any thread. `callback` is called
    /// exactly once, in a task of its own, unless this returns an error. Requests to one target
    /// queue for their connections in the order they were sent, but then run side by side: only
    /// with `max = 1` do they reach the server in that order.
    ///
    /// # Errors
    ///
    /// [`Overloaded`](ErrorKind::Overloaded) while 100,000 sent requests are unanswered, and
    /// whatever is wrong with the target.
    #[track_caller]
    pub fn send_get(
        &self,
        target: &str,
        request: impl Into<Request>,
        callback: impl FnOnce(Result<Reply>) + Send + 'static,
    ) -> Result<()> {
        self.send(Op::Get, target, request.into(), Box::new(callback))
    }

    /// Sends a put as [`send_get`](Self::send_get) sends a get.
    #[track_caller]
    pub fn send_put(
        &self,
        target: &str,
        request: impl Into<Request>,
        callback: impl FnOnce(Result<Reply>) + Send + 'static,
    ) -> Result<()> {
        self.send(Op::Put, target, request.into(), Box::new(callback))
    }

    /// Subscribes to a target's notifications, and returns once the server has confirmed that.
    ///
    /// All subscribers of a resource share one of its connections, which counts against `max` and its
    /// budget while there are any. After an outage they are subscribed again, and told of the gap.
    ///
    /// ```
    /// # use tollgate_actors::{Broker, Notice, Result};
    /// # async fn example(broker: Broker) -> Result<()> {
    /// let mut prices = broker.subscribe("shop", ["price_changed"]).await?;
    /// while let Some(notice) = prices.next().await {
    ///     match notice? {
    ///         Notice::Message(message) => println!("forget the price of {}", message.text()),
    ///         Notice::Missed => println!("forget every price"),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn subscribe<'a, T: Into<Topic>>(
        &'a self,
        target: &'a str,
        topics: impl IntoIterator<Item = T>,
    ) -> impl Future<Output = Result<Subscriber>> + Send + 'a {
        let (site, topics) = (
            Location::caller(),
            topics.into_iter().map(Into::into).collect(),
        );
        async move {
            let route = self.route(target).await?;
            let handles = (route.clone(), self.0.clone());
            route.pool().subscribe(site, topics, handles).await
        }
    }

    /// Leases a connection like any request and pings it.
    #[track_caller]
    pub fn ping(&self, target: &str) -> impl Future<Output = Result<()>> + Send {
        let site = Location::caller();
        async move {
            let route = self.route(target).await?;
            let pinged = route.pool().ping(site, WaitOptions::default()).await;
            pinged.map(drop)
        }
    }

    /// [`Pool::ready`] for a target of any type.
    #[track_caller]
    pub fn ready(&self, target: &str) -> impl Future<Output = Result<()>> + Send {
        let site = Location::caller();
        async move { self.route(target).await?.pool().ready(site).await }
    }

    /// [`Pool::reset`] for a target of any type.
    pub async fn reset(&self, target: &str) -> Result<()> {
        self.route(target).await?.pool().reset();
        Ok(())
    }

    /// The values of the metrics, and the whole tree. It needs no recorder, and still answers
    /// after a shutdown.
    pub fn stats(&self) -> Stats {
        let types = self.0.shared.pools.types.iter().map(|one| TypeStats {
            name: one.adapter.name(),
            pools: one.pools().iter().map(|pool| pool.stats()).collect(),
        });
        Stats {
            types: types.collect(),
            budgets: self.0.shared.pools.budgets.stats(),
        }
    }

    /// What happens to the pools from now on. A reader that falls 1,024 events behind misses the
    /// oldest and is told so; it never holds the broker up.
    pub fn events(&self) -> Events {
        let shared = &self.0.shared;
        shared.pools.events.subscribe(shared.ended.subscribe())
    }

    /// Refuses new callers, serves those who are waiting, closes every connection and shuts the
    /// adapters down.
    ///
    /// # Errors
    ///
    /// [`Timeout`](ErrorKind::Timeout) if that takes longer than `deadline`, naming the leases
    /// that are still out. Callers who still wait are then failed. Each lease is disconnected
    /// when it returns, and its adapter is shut down after the last.
    ///
    /// # Cancel safety
    ///
    /// Once this has been polled the shutdown goes on, though without its deadline.
    pub async fn shutdown(&self, deadline: Duration) -> Result<()> {
        self.finish_shutdown(deadline, deadline).await
    }

    /// The end of a shutdown that has `left` of its `deadline`.
    async fn finish_shutdown(&self, deadline: Duration, left: Duration) -> Result<()> {
        let shared = &self.0.shared;
        let _ = self.0.actor.cast(Mail::Message(BrokerMessage::Close));
        let mut ended = shared.ended.subscribe();
        let ending = ended.wait_for(|ended| *ended);
        if tokio::time::timeout(left.min(LONGEST), ending)
            .await
            .is_ok()
        {
            return Ok(());
        }
        let headline = format!(
            "the shutdown did not finish within {}",
            HumanDuration(deadline)
        );
        let outstanding = shared.pools().filter_map(|pool| pool.outstanding());
        let lines: Vec<_> = std::iter::once(headline).chain(outstanding).collect();
        shared.abort("the broker has been shut down");
        Err(Error::new(ErrorKind::Timeout, lines.join("\n  ")))
    }

    async fn exchange(
        &self,
        op: Op,
        site: CallSite,
        target: &str,
        request: Request,
    ) -> Result<Reply> {
        // Gets do not go through the pool's own charge, and may all be ready at once.
        tokio::task::coop::consume_budget().await;
        // The map's guard keeps a published pool from closing until the request has its place.
        let published = match self.0.shared.routes.get(self.0.resolve(target)) {
            Some(route) => Ok(route.pool().clone().exchange(op, site, request)),
            None => Err(request),
        };
        let reply = match published {
            Ok(reply) => reply,
            Err(request) => self
                .route(target)
                .await?
                .pool()
                .clone()
                .exchange(op, site, request),
        };
        reply.await
    }

    #[track_caller]
    fn send(
        &self,
        op: Op,
        target: &str,
        mut request: Request,
        call: Box<dyn FnOnce(Result<Reply>) + Send>,
    ) -> Result<()> {
        request.keeps_order = true;
        let destination = self.destination(target)?;
        let callback = SentCallback {
            _permit: self.admit()?,
            call: Some(call),
            _broker: self.0.clone(),
            shared: self.0.shared.clone(),
        };
        let sent = Box::new(Sent {
            op,
            site: Location::caller(),
            request,
            callback,
        });
        let message = Mail::Message(BrokerMessage::Route(destination, Caller::Sent(sent)));
        match self.0.actor.cast(message) {
            Err(MessagingErr::SendErr(Mail::Message(BrokerMessage::Route(
                _,
                Caller::Sent(mut sent),
            )))) => {
                sent.callback.call = None;
                Err(self.0.shared.stopped())
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn route(&self, target: &str) -> Result<Route> {
        match self.destination(target)? {
            Destination::Published(route) => Ok(route),
            // Boxed, or every get and put would carry room for it.
            other => {
                Box::pin(
                    self.ask(|reply_to| BrokerMessage::Route(other, Caller::Awaiting(reply_to))),
                )
                .await
            }
        }
    }

    /// Sends the actor a message, and waits for its answer.
    async fn ask<T>(&self, message: impl FnOnce(ReplyTo<T>) -> BrokerMessage) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let reply_to = ReplyTo {
            reply,
            _permit: self.admit()?,
        };
        let _ = self.0.actor.cast(Mail::Message(message(reply_to)));
        answer.await.map_err(|_| self.0.shared.stopped())?
    }

    fn admit(&self) -> Result<OwnedSemaphorePermit> {
        let shared = &self.0.shared;
        shared.check_open()?;
        shared.admissions.clone().try_acquire_owned().map_err(|_| {
            let message = format!("refused, because {MOST_SENT} sent requests are unanswered");
            Error::new(ErrorKind::Overloaded, message)
        })
    }

    fn destination(&self, target: &str) -> Result<Destination> {
        let (shared, target) = (&self.0.shared, self.0.resolve(target));
        if let Some(route) = shared.routes.get(target) {
            return Ok(Destination::Published(route.clone()));
        }
        if !is_name(target) {
            let spec = shared
                .pools
                .spec(Purpose::Pool(None), Resource::new(target))?;
            return Ok(Destination::Url(target.into(), Box::new(spec)));
        }
        match shared.resolver {
            Some(_) => Ok(Destination::Name(target.into())),
            None => Err(shared.unknown(target)),
        }
    }
}

partial_debug!(Broker);
