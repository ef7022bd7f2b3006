//! Scripted tables and queues with transactions. Each host is one of them, and holds numbers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::adapter::{
    Address, BoxFuture, Condition, ConnectContext, Get, Put, ReplyWriter, Transact,
};
use crate::sync::lock;
use crate::{Adapter, BoxError, Error, ErrorKind, Message, Record, Request};

type Done<'a> = BoxFuture<'a, Result<(), BoxError>>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Refuse,
    CutBefore,
    /// The call takes effect, and its answer is lost.
    CutAfter,
    Hang,
}

pub(crate) const FAULTS: [Fault; 4] = [
    Fault::Refuse,
    Fault::CutBefore,
    Fault::CutAfter,
    Fault::Hang,
];

#[derive(Default)]
pub(super) struct Books {
    /// What is committed and not taken.
    pub(super) items: BTreeMap<String, Vec<i64>>,
    /// Each call as `host call`.
    pub(super) calls: Vec<String>,
    /// What goes wrong at the next such call.
    pub(super) faults: Vec<(String, Fault)>,
    pub(super) connects: usize,
}

#[derive(Clone, Default)]
pub(crate) struct World(Arc<Mutex<Books>>);

impl World {
    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.0)
    }

    pub(crate) fn add(&self, host: &str, items: impl IntoIterator<Item = i64>) {
        let mut books = self.books();
        let held = books.items.entry(host.into()).or_default();
        held.extend(items);
        held.sort_unstable();
    }

    pub(crate) fn items(&self, host: &str) -> Vec<i64> {
        self.books().items.get(host).cloned().unwrap_or_default()
    }

    pub(crate) fn fault(&self, call: &str, fault: Fault) {
        self.books().faults.push((call.into(), fault));
    }

    /// The calls so far with one of these names.
    pub(super) fn calls(&self, names: &[&str]) -> Vec<String> {
        let named = |call: &&String| names.iter().any(|name| call.ends_with(name));
        self.books().calls.iter().filter(named).cloned().collect()
    }
}

pub(super) struct Store<const QUEUE: bool>(pub(super) World);
pub(super) type Table = Store<false>;
pub(super) type Queue = Store<true>;

pub(super) struct Link {
    world: World,
    host: String,
    pub(super) in_transaction: bool,
    /// As in PostgreSQL, a refused put spoils its transaction.
    aborted: bool,
    pub(super) written: Vec<i64>,
    taken: Vec<i64>,
    mark: usize,
    pub(super) session: bool,
    pub(super) closed: bool,
    pub(super) in_doubt: bool,
}

impl Link {
    async fn call(&mut self, name: &str, effect: impl FnOnce(&mut Self)) -> Result<(), BoxError> {
        let call = format!("{} {name}", self.host);
        let fault = {
            let books = &mut *self.world.books();
            let place = books.faults.iter().position(|(at, _)| *at == call);
            books.calls.push(call);
            place.map(|place| books.faults.remove(place).1)
        };
        let fail = |kind, cause| Err(Error::new(kind, format!("the {name} {cause}")).into());
        tokio::task::yield_now().await;
        match fault {
            Some(Fault::Refuse) => return fail(ErrorKind::Request, "was refused"),
            Some(Fault::CutBefore) => return fail(ErrorKind::Connection, "was not sent"),
            Some(Fault::Hang) => std::future::pending().await,
            _ => effect(self),
        }
        tokio::task::yield_now().await;
        fault.map_or(Ok(()), |_| fail(ErrorKind::OutcomeUnknown, "had no answer"))
    }

    fn publish(&mut self) {
        self.world.add(&self.host, self.written.drain(..));
    }

    fn roll_back(&mut self) {
        self.world.add(&self.host, self.taken.drain(..));
        self.written.clear();
        (self.in_transaction, self.aborted, self.in_doubt) = (false, false, false);
    }

    fn take(&mut self, most: usize) -> Vec<i64> {
        let mut books = self.world.books();
        let held = books.items.entry(self.host.clone()).or_default();
        let items: Vec<_> = held.drain(..most.min(held.len())).collect();
        self.taken.extend(&items);
        items
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.roll_back();
    }
}

impl<const QUEUE: bool> Adapter for Store<QUEUE> {
    const NAME: &'static str = if QUEUE { "queue" } else { "table" };
    type Params = String;
    type Connection = Link;

    fn parse(&self, address: &Address<'_>) -> Result<String, BoxError> {
        Ok(address.url().rsplit('/').next().unwrap().to_lowercase())
    }

    async fn connect(&self, context: &ConnectContext<'_, String>) -> Result<Link, BoxError> {
        self.0.books().connects += 1;
        sleep(Duration::from_millis(1)).await;
        Ok(Link {
            world: self.0.clone(),
            host: context.params().clone(),
            in_transaction: false,
            aborted: false,
            written: Vec::new(),
            taken: Vec::new(),
            mark: 0,
            session: false,
            closed: false,
            in_doubt: false,
        })
    }

    async fn ping(&self, _: &mut Link) -> Result<(), BoxError> {
        Ok(())
    }

    async fn reset(&self, link: &mut Link) -> Result<(), BoxError> {
        link.session = false;
        link.call("reset", Link::roll_back).await
    }

    /// It does not see a transaction: the engine must know of its own.
    fn inspect(&self, link: &mut Link) -> Condition {
        match (link.closed, link.session) {
            (true, _) => Condition::Broken,
            (_, true) => Condition::Dirty,
            _ => Condition::Clean,
        }
    }

    fn as_get(&self) -> Option<&dyn Get<Link>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<Link>> {
        Some(self)
    }

    fn as_transact(&self, host: &String) -> Option<&dyn Transact<Link>> {
        (host != "plain").then_some(self)
    }
}

/// A queue gives its next messages. A table gives its rows for `read`, and takes them away for
/// `take` and, unannounced, for `call`. `N MiB` is that many bytes, `set` changes the session, and `bye` ends it.
impl<const QUEUE: bool> Get<Link> for Store<QUEUE> {
    fn get<'a>(
        &'a self,
        link: &'a mut Link,
        get: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Done<'a> {
        Box::pin(async move {
            let deadline = Instant::now() + get.first_wait();
            while QUEUE && link.world.items(&link.host).is_empty() && Instant::now() < deadline {
                sleep(Duration::from_millis(1)).await;
                reply.progress();
            }
            let mut items = Vec::new();
            let read = |link: &mut Link| match get.what() {
                _ if QUEUE => items = link.take(get.batch_size()),
                "take" | "call" => items = link.take(usize::MAX),
                "read" => items = link.world.items(&link.host),
                "set" => link.session = true,
                "bye" => link.closed = true,
                _ => {}
            };
            link.call("get", read).await?;
            for _ in 0..get.what().strip_suffix(" MiB").map_or(Ok(0), str::parse)? {
                reply.send(vec![7; 1 << 20]).await;
            }
            for id in items {
                match QUEUE {
                    true => reply.send(Message::new(format!(r#"{{"id": {id}}}"#))).await,
                    false => reply.send(Record::new().with("id", id)).await,
                }
            }
            if QUEUE && !link.in_transaction {
                reply.drained().await;
            }
            let end = |link: &mut Link| link.taken.retain(|_| link.in_transaction);
            link.call("end of get", end).await
        })
    }

    fn is_queue(&self) -> bool {
        QUEUE
    }

    fn consumes(&self, get: &Request) -> bool {
        get.what() == "take"
    }
}

/// A negative number is refused, after those before it have been written.
impl<const QUEUE: bool> Put<Link> for Store<QUEUE> {
    fn put<'a>(&'a self, link: &'a mut Link, put: &'a mut Request, _: &'a ReplyWriter) -> Done<'a> {
        Box::pin(async move {
            let (mut body, mut ids) = (put.take_body().unwrap(), Vec::new());
            while let Some(item) = body.next().await {
                ids.push(item?.into_record()?.values()[0].as_i64().unwrap());
            }
            let refused = ids.iter().any(|id| *id < 0);
            let write = |link: &mut Link| match (link.in_transaction, refused) {
                (true, _) => {
                    link.written.extend(ids.iter().take_while(|id| **id >= 0));
                    link.aborted |= refused;
                }
                (false, false) => link.world.add(&link.host, ids),
                (false, true) => {}
            };
            link.call("put", write).await?;
            match refused {
                true => Err(Error::new(ErrorKind::Request, "a negative number").into()),
                false => Ok(()),
            }
        })
    }
}

impl<const QUEUE: bool> Transact<Link> for Store<QUEUE> {
    fn begin<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        assert!(!link.in_transaction && link.taken.is_empty() && link.written.is_empty());
        Box::pin(link.call("begin", |link| link.in_transaction = true))
    }

    fn commit<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        assert!(link.in_transaction && !link.aborted);
        Box::pin(link.call("commit", |link| {
            link.publish();
            link.taken.retain(|_| QUEUE);
        }))
    }

    fn acknowledges(&self) -> bool {
        QUEUE
    }

    fn acknowledge<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        Box::pin(link.call("acknowledge", |link| {
            link.taken.clear();
            link.in_transaction = false;
        }))
    }

    fn rollback<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        Box::pin(link.call("rollback", Link::roll_back))
    }

    fn is_in_doubt(&self, link: &Link) -> bool {
        link.in_doubt
    }

    fn rows_taken<'a>(&'a self, link: &'a mut Link) -> BoxFuture<'a, Result<u64, BoxError>> {
        Box::pin(async { Ok(link.taken.len() as u64) })
    }

    fn mark<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        Box::pin(link.call("mark", |link| link.mark = link.written.len()))
    }

    fn undo<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        Box::pin(link.call("undo", |link| {
            link.written.truncate(link.mark);
            link.aborted = false;
        }))
    }
}
