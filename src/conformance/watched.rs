//! The adapter under test, inside one that counts its calls and can cut one short.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::OnceLock;
use std::task::Poll;

use tokio::sync::watch;

use crate::adapter::{
    Address, BoxFuture, Condition, ConnectContext, Get, Model, Parameter, Put, ReplyWriter,
    Session, Transact, UrlForm,
};
use crate::{Adapter, BoxError, Error, ErrorKind, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Connect,
    Ping,
    Reset,
    Get,
    Put,
    Begin,
    Commit,
    Acknowledge,
    Rollback,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Trap {
    #[default]
    Off,
    /// The next such call is dropped if it has not finished after this many polls.
    Set(Call, usize),
    Sprung,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) trap: Trap,
    pub(super) connects: usize,
    pub(super) disconnects: usize,
    /// How the latest reset ended.
    pub(super) reset: Option<Result<(), Error>>,
}

/// It has the name, the params and the connections of `A`, so it takes the resources of `A`.
pub(super) struct Watched<A: Adapter> {
    pub(super) adapter: &'static A,
    pub(super) transact: OnceLock<&'static dyn Transact<A::Connection>>,
    pub(super) log: watch::Sender<Log>,
}

impl<A: Adapter> Watched<A> {
    fn transact(&self) -> &dyn Transact<A::Connection> {
        *self.transact.get().expect("set by `as_transact`")
    }

    async fn run<T>(
        &self,
        call: Call,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        let trap = self.log.borrow().trap;
        let polls = match trap {
            Trap::Set(wanted, polls) if wanted == call => polls,
            _ => return work.await,
        };
        self.log.send_modify(|log| log.trap = Trap::Off);
        if let Some(outcome) = at_most(polls, work).await {
            return outcome;
        }
        self.log.send_modify(|log| log.trap = Trap::Sprung);
        match call {
            // An actor makes these calls, and drops them when their deadline passes.
            Call::Connect | Call::Reset => {
                Err(Error::new(ErrorKind::Connection, "the kit cut it short").into())
            }
            // The kit is the caller, and now drops its own future.
            _ => pending().await,
        }
    }
}

/// Drops `work` straight after its last poll, while the server has had no time to answer.
pub(super) async fn at_most<F: Future>(mut polls: usize, work: F) -> Option<F::Output> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if polls > 0 {
            polls -= 1;
            if let Poll::Ready(outcome) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(outcome));
            }
        }
        match polls {
            0 => Poll::Ready(None),
            _ => Poll::Pending,
        }
    })
    .await
}

impl<A: Adapter> Adapter for Watched<A> {
    const NAME: &'static str = A::NAME;
    const MODEL: Model = A::MODEL;
    const SCHEMES: &'static [&'static str] = A::SCHEMES;
    const URL_FORMS: &'static [UrlForm] = A::URL_FORMS;
    const PARAMETERS: &'static [Parameter] = A::PARAMETERS;

    type Params = A::Params;
    type Connection = A::Connection;

    fn parse(&self, address: &Address<'_>) -> Result<A::Params, BoxError> {
        self.adapter.parse(address)
    }

    async fn connect(
        &self,
        context: &ConnectContext<'_, A::Params>,
    ) -> Result<A::Connection, BoxError> {
        let connection = self
            .run(Call::Connect, self.adapter.connect(context))
            .await?;
        self.log.send_modify(|log| log.connects += 1);
        Ok(connection)
    }

    async fn ping(&self, connection: &mut A::Connection) -> Result<(), BoxError> {
        self.run(Call::Ping, self.adapter.ping(connection)).await
    }

    fn hosts(&self, params: &A::Params) -> usize {
        self.adapter.hosts(params)
    }

    async fn start(&self) -> Result<(), BoxError> {
        self.adapter.start().await
    }

    async fn shutdown(&self) {
        self.adapter.shutdown().await;
    }

    async fn disconnect(&self, connection: A::Connection) {
        self.adapter.disconnect(connection).await;
        self.log.send_modify(|log| log.disconnects += 1);
    }

    async fn reset(&self, connection: &mut A::Connection) -> Result<(), BoxError> {
        let outcome = self.run(Call::Reset, self.adapter.reset(connection)).await;
        let noted = outcome.as_ref().copied().map_err(|error| {
            let ours = error.downcast_ref::<Error>().cloned();
            ours.unwrap_or_else(|| Error::new(ErrorKind::Connection, error.to_string()))
        });
        self.log.send_modify(|log| log.reset = Some(noted));
        outcome
    }

    fn reset_ahead(&self, connection: &mut A::Connection) -> bool {
        self.adapter.reset_ahead(connection)
    }

    fn session(&self, connection: &mut A::Connection) -> Option<Session> {
        self.adapter.session(connection)
    }

    async fn end_session(&self, control: &mut A::Connection, key: &str) -> Result<bool, BoxError> {
        self.adapter.end_session(control, key).await
    }

    async fn execute(
        &self,
        connection: &mut A::Connection,
        statement: &str,
    ) -> Result<(), BoxError> {
        self.adapter.execute(connection, statement).await
    }

    fn mark_clean(&self, connection: &mut A::Connection) {
        self.adapter.mark_clean(connection);
    }

    fn inspect(&self, connection: &mut A::Connection) -> Condition {
        self.adapter.inspect(connection)
    }

    fn session_id(&self, connection: &A::Connection) -> Option<String> {
        self.adapter.session_id(connection)
    }

    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        self.adapter.classify(error)
    }

    fn as_get(&self) -> Option<&dyn Get<A::Connection>> {
        self.adapter.as_get().and(Some(self))
    }

    fn as_put(&self) -> Option<&dyn Put<A::Connection>> {
        self.adapter.as_put().and(Some(self))
    }

    fn as_transact(&self, params: &A::Params) -> Option<&dyn Transact<A::Connection>> {
        let offered = self.adapter.as_transact(params)?;
        self.transact.get_or_init(|| offered);
        Some(self)
    }
}

type Done<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl<A: Adapter> Get<A::Connection> for Watched<A> {
    fn get<'a>(
        &'a self,
        connection: &'a mut A::Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Done<'a> {
        let adapter = self.adapter.as_get().expect("offered before");
        Box::pin(self.run(Call::Get, adapter.get(connection, request, reply)))
    }

    fn is_queue(&self) -> bool {
        self.adapter.as_get().is_some_and(Get::is_queue)
    }

    fn consumes(&self, request: &Request) -> bool {
        (self.adapter.as_get()).is_some_and(|get| get.consumes(request))
    }
}

impl<A: Adapter> Put<A::Connection> for Watched<A> {
    fn put<'a>(
        &'a self,
        connection: &'a mut A::Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Done<'a> {
        let adapter = self.adapter.as_put().expect("offered before");
        Box::pin(self.run(Call::Put, adapter.put(connection, request, reply)))
    }
}

impl<A: Adapter> Transact<A::Connection> for Watched<A> {
    fn begin<'a>(&'a self, connection: &'a mut A::Connection) -> Done<'a> {
        Box::pin(self.run(Call::Begin, self.transact().begin(connection)))
    }

    fn commit<'a>(&'a self, connection: &'a mut A::Connection) -> Done<'a> {
        Box::pin(self.run(Call::Commit, self.transact().commit(connection)))
    }

    fn acknowledge<'a>(&'a self, connection: &'a mut A::Connection) -> Done<'a> {
        Box::pin(self.run(Call::Acknowledge, self.transact().acknowledge(connection)))
    }

    fn rollback<'a>(&'a self, connection: &'a mut A::Connection) -> Done<'a> {
        Box::pin(self.run(Call::Rollback, self.transact().rollback(connection)))
    }

    fn acknowledges(&self) -> bool {
        self.transact().acknowledges()
    }
}
