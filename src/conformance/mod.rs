//! Checks that an adapter keeps the promises of [`Adapter`], against a real server.
//!
//! ```no_run
//! # use tollgate::conformance::{Check, Kit};
//! # use tollgate::{Adapter, Item, Request, Resource};
//! # struct Server;
//! # impl Server { fn url(&self) -> String { String::new() } async fn restart(&self) {} fn clients(&self) -> usize { 0 } }
//! # async fn example(adapter: impl Adapter, server: Server) {
//! Kit::new(adapter, Resource::new(server.url()))
//!     .get(
//!         async |n| Request::new("ECHO").arg(n),
//!         |n, reply| reply == [Item::Bytes(n.to_string().into())],
//!     )
//!     .restart(async || server.restart().await)
//!     .connections(async || server.clients())
//!     .waive(Check::Reset, "a session has no state")
//!     .waive(Check::WrongPassword, "the protocol has no login")
//!     .run()
//!     .await
//!     .unwrap();
//! # }
//! ```
//!
//! The numbers start at 1 in each run, so the server must hold no earlier run's puts.
//!
//! # What the kit cannot see
//!
//! - Calls through a lease other than those that you give it.
//! - An await that never pauses, because the server has already answered. A relay that delays
//!   traffic makes more of them pause.
//! - TLS, the conversion of values, large bodies, and whether a get in a scope gives its message back.

mod abandonment;
mod cancellation;
mod connections;
mod parameters;
mod requests;
mod rig;
mod verdict;
mod watched;

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use self::rig::Rig;
pub use self::verdict::{Check, Failures};
use crate::{Adapter, BoxError, Item, Request, Resource};

type Hook<'a, I, O> = Box<dyn Fn(I) -> LocalBoxFuture<'a, O> + 'a>;
type OnConnection<'a, C, O> =
    Box<dyn for<'c> Fn(&'c mut C, &'c &'a ()) -> LocalBoxFuture<'c, Result<O, BoxError>> + 'a>;

/// An adapter, a resource, and what only their author knows.
///
/// Nothing is skipped in silence: a [`Check`] that lacks what it needs fails, unless it is
/// [waived](Self::waive). Not every protocol has a slow request, so without one the test's output
/// only says so. The kit sets the resource's size and deadlines itself.
#[must_use = "nothing is checked until `run` is awaited"]
pub struct Kit<'a, A: Adapter> {
    adapter: &'static A,
    resource: Resource,
    get: Option<Getting<'a>>,
    put: Option<Putting<'a>>,
    dirt: Option<Dirt<'a, A::Connection>>,
    calls: Option<Calls<'a, A::Connection>>,
    slow: Vec<Slow<'a, A::Connection>>,
    restart: Option<Hook<'a, (), ()>>,
    connections: Option<Hook<'a, (), usize>>,
    wrong_password: Option<(Resource, String)>,
    waived: BTreeMap<Check, String>,
    patience: Duration,
}

struct Getting<'a> {
    request: Hook<'a, i64, Request>,
    is_right: Box<IsRight<'a>>,
}

type IsRight<'a> = dyn Fn(i64, &[Item]) -> bool + 'a;

struct Putting<'a> {
    request: Hook<'a, i64, Request>,
    is_stored: Hook<'a, i64, bool>,
}

struct Dirt<'a, C> {
    leave: OnConnection<'a, C, ()>,
    is_clean: OnConnection<'a, C, bool>,
}

struct Calls<'a, C> {
    ask: Box<Ask<'a, C>>,
    fail: OnConnection<'a, C, ()>,
}

type Ask<'a, C> =
    dyn for<'c> Fn(&'c mut C, i64, &'c &'a ()) -> LocalBoxFuture<'c, Result<bool, BoxError>> + 'a;

struct Slow<'a, C> {
    request: SlowRequest<'a, C>,
    is_running: Hook<'a, (), bool>,
}

enum SlowRequest<'a, C> {
    OnLease(OnConnection<'a, C, ()>),
    Get(Hook<'a, (), Request>),
}

impl<'a, A: Adapter> Kit<'a, A> {
    /// A kit for a resource that works, on a server that the test may write to. The adapter
    /// is shut down at the end, but never dropped.
    pub fn new(adapter: A, resource: Resource) -> Self {
        Self {
            adapter: Box::leak(Box::new(adapter)),
            resource,
            get: None,
            put: None,
            dirt: None,
            calls: None,
            slow: Vec::new(),
            restart: None,
            connections: None,
            wrong_password: None,
            waived: BTreeMap::new(),
            patience: Duration::from_secs(30),
        }
    }

    /// A get for a number, and whether a reply is the right one for that number.
    ///
    /// The numbers count from 1 and none comes twice. Let the reply depend on the number, so that
    /// one which was meant for an earlier caller shows. `request` may prepare the server.
    pub fn get(
        mut self,
        request: impl AsyncFn(i64) -> Request + 'a,
        is_right: impl Fn(i64, &[Item]) -> bool + 'a,
    ) -> Self {
        let (request, is_right) = (hook(request), Box::new(is_right));
        self.get = Some(Getting { request, is_right });
        self
    }

    /// A put for a number, and whether another client of the server sees that it took effect.
    pub fn put(
        mut self,
        request: impl AsyncFn(i64) -> Request + 'a,
        is_stored: impl AsyncFn(i64) -> bool + 'a,
    ) -> Self {
        let (request, is_stored) = (hook(request), hook(is_stored));
        self.put = Some(Putting { request, is_stored });
        self
    }

    /// How to leave state in a connection, and whether a connection is free of that state.
    pub fn dirty(
        mut self,
        leave: impl AsyncFn(&mut A::Connection) -> Result<(), BoxError> + 'a,
        is_clean: impl AsyncFn(&mut A::Connection) -> Result<bool, BoxError> + 'a,
    ) -> Self {
        let (leave, is_clean) = (on_connection(leave), on_connection(is_clean));
        self.dirt = Some(Dirt { leave, is_clean });
        self
    }

    /// Two requests through a lease, which the kit abandons at each of their awaits.
    ///
    /// `ask` sends one whose reply depends on the number, and says whether that reply was right.
    /// `fail` sends one that the server refuses, best after a moment, and returns the error.
    pub fn through_lease(
        mut self,
        ask: impl AsyncFn(&mut A::Connection, i64) -> Result<bool, BoxError> + 'a,
        fail: impl AsyncFn(&mut A::Connection) -> Result<(), BoxError> + 'a,
    ) -> Self {
        let (ask, fail) = (Rc::new(ask), on_connection(fail));
        let ask: Box<Ask<'a, A::Connection>> = Box::new(move |connection, number, _| {
            let ask = ask.clone();
            async move { ask(connection, number).await }.boxed_local()
        });
        self.calls = Some(Calls { ask, fail });
        self
    }

    /// Adds a request through a lease that outlasts the kit's [patience](Self::patience) unless it
    /// is cancelled, and how another client sees whether the server is running it.
    pub fn slow(
        self,
        request: impl AsyncFn(&mut A::Connection) -> Result<(), BoxError> + 'a,
        is_running: impl AsyncFn() -> bool + 'a,
    ) -> Self {
        self.add_slow(SlowRequest::OnLease(on_connection(request)), is_running)
    }

    /// As [`slow`](Self::slow), for a get.
    pub fn slow_get(
        self,
        request: impl AsyncFn() -> Request + 'a,
        is_running: impl AsyncFn() -> bool + 'a,
    ) -> Self {
        let request = hook(async move |()| request().await);
        self.add_slow(SlowRequest::Get(request), is_running)
    }

    fn add_slow(
        mut self,
        request: SlowRequest<'a, A::Connection>,
        is_running: impl AsyncFn() -> bool + 'a,
    ) -> Self {
        let is_running = hook(async move |()| is_running().await);
        self.slow.push(Slow {
            request,
            is_running,
        });
        self
    }

    /// Restarts the server or cuts all its connections, and returns when it takes new ones.
    pub fn restart(mut self, restart: impl AsyncFn() + 'a) -> Self {
        self.restart = Some(hook(async move |()| restart().await));
        self
    }

    /// The server's own count of the resource's connections, without any other client's.
    pub fn connections(mut self, count: impl AsyncFn() -> usize + 'a) -> Self {
        self.connections = Some(hook(async move |()| count().await));
        self
    }

    /// A resource whose credentials the server refuses, and the secret in them.
    pub fn wrong_password(mut self, resource: Resource, secret: impl Into<String>) -> Self {
        self.wrong_password = Some((resource, secret.into()));
        self
    }

    /// Leaves out a check that does not apply. The test's output gives the reason.
    pub fn waive(mut self, check: Check, reason: impl Into<String>) -> Self {
        self.waived.insert(check, reason.into());
        self
    }

    /// How long the kit waits for what must happen. Default 30 s.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience.min(Duration::from_secs(24 * 60 * 60));
        self
    }

    /// Runs each check in turn, on a pool of its own.
    ///
    /// # Errors
    ///
    /// Every check that failed, with what it saw.
    pub async fn run(self) -> Result<(), Failures> {
        let rig = Rig::start(&self).await;
        let mut failed = Vec::new();
        for check in Check::ALL {
            let outcome = match (self.waived.get(&check), &rig) {
                (Some(reason), _) if reason.trim().is_empty() => {
                    Err("it is waived without a reason".into())
                }
                (Some(reason), _) => {
                    println!("{}: {check:?} is waived: {reason}", A::NAME);
                    Ok(())
                }
                (None, Ok(rig)) => rig.check(check).await,
                (None, Err(cause)) => Err(cause.clone()),
            };
            failed.extend(outcome.err().map(|seen| (check, seen)));
        }
        if let Ok(rig) = rig {
            failed.extend(rig.stop().await.err().map(|seen| (Check::Pairing, seen)));
        }
        let adapter = A::NAME;
        (failed.is_empty().then_some(())).ok_or(Failures { adapter, failed })
    }
}

fn hook<'a, I: 'a, O>(call: impl AsyncFn(I) -> O + 'a) -> Hook<'a, I, O> {
    let call = Rc::new(call);
    Box::new(move |input| {
        let call = call.clone();
        async move { call(input).await }.boxed_local()
    })
}

/// The second argument only tells the compiler that `call` outlives the borrow of the connection.
fn on_connection<'a, C, O>(
    call: impl AsyncFn(&mut C) -> Result<O, BoxError> + 'a,
) -> OnConnection<'a, C, O> {
    let call = Rc::new(call);
    Box::new(move |connection, _| {
        let call = call.clone();
        async move { call(connection).await }.boxed_local()
    })
}

impl<A: Adapter> fmt::Debug for Kit<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kit({})", A::NAME)
    }
}
