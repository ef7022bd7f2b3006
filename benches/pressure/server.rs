//! A simulated server whose connects take time, and which counts its connections itself.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tollgate::adapter::{Address, ConnectContext};
use tollgate::{Adapter, BoxError, Broker, Resource};

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Server(Arc<Counts>, Duration);

#[derive(Default)]
struct Counts {
    /// From the start of a connect until the connection is dropped.
    open: AtomicUsize,
    peak: AtomicUsize,
    opened: AtomicUsize,
}

pub struct Connection(Arc<Counts>);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

impl Server {
    pub fn new(connect_time: Duration) -> Self {
        Self(Arc::default(), connect_time)
    }

    pub fn peak(&self) -> f64 {
        self.0.peak.load(SeqCst) as f64
    }

    /// Connects that have finished.
    pub fn opened(&self) -> f64 {
        self.0.opened.load(SeqCst) as f64
    }

    async fn accept(&self) -> Connection {
        self.0
            .peak
            .fetch_max(self.0.open.fetch_add(1, SeqCst) + 1, SeqCst);
        let connection = Connection(self.0.clone());
        if !self.1.is_zero() {
            tokio::time::sleep(self.1).await;
        }
        self.0.opened.fetch_add(1, SeqCst);
        connection
    }
}

impl Adapter for Server {
    const NAME: &'static str = "simulated";
    type Params = ();
    type Connection = Connection;

    fn parse(&self, _: &Address<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn connect(&self, _: &ConnectContext<'_, ()>) -> Result<Connection, BoxError> {
        Ok(self.accept().await)
    }

    async fn ping(&self, _: &mut Connection) -> Result<(), BoxError> {
        Ok(())
    }
}

impl deadpool::managed::Manager for Server {
    type Type = Connection;
    type Error = Infallible;

    async fn create(&self) -> Result<Connection, Infallible> {
        Ok(self.accept().await)
    }

    async fn recycle(
        &self,
        _: &mut Connection,
        _: &deadpool::managed::Metrics,
    ) -> deadpool::managed::RecycleResult<Infallible> {
        Ok(())
    }
}

impl bb8::ManageConnection for Server {
    type Connection = Connection;
    type Error = Infallible;

    async fn connect(&self) -> Result<Connection, Infallible> {
        Ok(self.accept().await)
    }

    async fn is_valid(&self, _: &mut Connection) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Connection) -> bool {
        false
    }
}

pub fn resource() -> Resource {
    Resource::new("simulated:")
}

/// A pool of any of the crates.
#[derive(Clone)]
pub enum Pool {
    Tollgate(tollgate::Pool<Server>),
    Deadpool(deadpool::managed::Pool<Server>),
    Bb8(bb8::Pool<Server>),
}

impl Pool {
    pub const NAMES: [&str; 3] = ["tollgate", "deadpool", "bb8"];

    /// A pool of the crate `name`, with `idle` connections open.
    pub async fn open(name: &str, server: &Server, idle: usize, max: usize) -> Self {
        let pool = Self::new(name, server, max, WAIT_TIMEOUT).await;
        let mut held = Vec::new();
        for _ in 0..idle {
            held.push(pool.take().await);
        }
        pool
    }

    pub async fn new(name: &str, server: &Server, max: usize, wait: Duration) -> Self {
        match name {
            "deadpool" => {
                let builder = deadpool::managed::Pool::builder(server.clone()).max_size(max);
                let builder = builder
                    .runtime(deadpool::Runtime::Tokio1)
                    .wait_timeout(Some(wait));
                Self::Deadpool(builder.build().unwrap())
            }
            "bb8" => {
                let builder = bb8::Pool::builder()
                    .max_size(max as u32)
                    .test_on_check_out(false);
                Self::Bb8(
                    builder
                        .connection_timeout(wait)
                        .build(server.clone())
                        .await
                        .unwrap(),
                )
            }
            _ => Self::tollgate(server, resource().max(max).wait_timeout(wait)).await,
        }
    }

    pub async fn tollgate(server: &Server, resource: Resource) -> Self {
        let builder = Broker::builder()
            .adapter(server.clone())
            .resource("bench", resource);
        Self::Tollgate(builder.start().await.unwrap().pool("bench").await.unwrap())
    }

    /// `None` if the caller is refused. Dropping the result returns the connection.
    pub fn take(&self) -> BoxFuture<'_, Option<Box<dyn Send>>> {
        async move {
            Some(match self {
                Self::Tollgate(pool) => Box::new(pool.lease().await.ok()?) as Box<dyn Send>,
                Self::Deadpool(pool) => Box::new(pool.get().await.ok()?),
                Self::Bb8(pool) => Box::new(pool.get_owned().await.ok()?),
            })
        }
        .boxed()
    }
}
