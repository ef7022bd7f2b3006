//! The broker as a `tower::Service`.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::task::{Context, Poll};

use crate::adapter::BoxFuture;
use crate::contract::data::request::Op;
use crate::contract::wait::CallSite;
use crate::{Broker, Error, Reply, Request, Result};

/// A get or put with its target: what a [`Broker`] takes as a [`Service`](tower_service::Service).
///
/// ```
/// # use tollgate_actors::{Broker, Call, Result};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # async fn example(broker: Broker) -> Result<()> {
/// let service = ServiceBuilder::new().concurrency_limit(64).service(broker);
/// let reply = service.oneshot(Call::get("orders", "select * from item")).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Call {
    op: Op,
    site: CallSite,
    target: Cow<'static, str>,
    request: Request,
}

impl Call {
    /// What [`Broker::get`] does.
    #[track_caller]
    pub fn get(target: impl Into<Cow<'static, str>>, request: impl Into<Request>) -> Self {
        Self::new(Op::Get, target.into(), request.into())
    }

    /// What [`Broker::put`] does.
    #[track_caller]
    pub fn put(target: impl Into<Cow<'static, str>>, request: impl Into<Request>) -> Self {
        Self::new(Op::Put, target.into(), request.into())
    }

    #[track_caller]
    fn new(op: Op, target: Cow<'static, str>, request: Request) -> Self {
        let site = Location::caller();
        Self {
            op,
            site,
            target,
            request,
        }
    }

    /// The resource's name, or a URL with any password in it.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// What is asked of the target.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Whether this is a put.
    pub fn is_put(&self) -> bool {
        self.op == Op::Put
    }
}

/// Leaves out the target, which may be a URL with a password.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("is_put", &self.is_put())
            .field("request", &self.request)
            .finish_non_exhaustive()
    }
}

/// A call ends when its [`Reply`] begins, so a layer does not see the rest of a long reply. A layer
/// that drops a call, as a timeout does, loses no connection, but the request may have run.
impl tower_service::Service<Call> for Broker {
    type Response = Reply;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Reply>>;

    /// Ready for as long as the broker runs, and then [`Stopped`](crate::ErrorKind::Stopped).
    ///
    /// It reserves nothing and never waits: the target is not known yet, and one full pool must
    /// not hold up calls to the others. A call waits in its own pool's queue, within that pool's
    /// `wait_timeout` and `max_waiting`.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(self.0.shared.check_open())
    }

    fn call(&mut self, call: Call) -> Self::Future {
        let broker = self.clone();
        Box::pin(async move {
            broker
                .exchange(call.op, call.site, &call.target, call.request)
                .await
        })
    }
}
