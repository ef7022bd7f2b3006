//! A get that is read some items at a time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::connection::TransactionMode;
use super::open::OpenScope;
use super::participant::Participant;
use crate::contract::data::request::Op;
use crate::contract::wait::CallSite;
use crate::{Error, ErrorKind, Item, Reply, Request, Result};

/// How often a target that cannot wait for an item is asked again.
const POLL: Duration = Duration::from_millis(100);

/// A get that [`Scope::next_burst`](super::Scope::next_burst) reads some items at a time.
///
/// From a queue, each burst is a get of its own, and the bursts end when the queue is empty. Any
/// other target gets the request once, and its reply of records is handed out in parts.
#[must_use]
pub struct Bursts {
    /// Tells it from other bursts of the same resource.
    id: u64,
    target: String,
    request: Request,
    left: u64,
    source: Source,
}

enum Source {
    Unasked,
    /// With the item that has been read ahead, to know that there is one.
    Reading(Box<Reply>, Item),
    Exhausted,
}

impl Bursts {
    /// Bursts of up to `size` items, and at least one.
    pub fn new(target: impl Into<String>, request: impl Into<Request>, size: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, mut request) = (NEXT.fetch_add(1, Relaxed), request.into().batch(size));
        request.bursts = Some(id);
        Self {
            id,
            target: target.into(),
            request,
            left: u64::MAX,
            source: Source::Unasked,
        }
    }

    /// Ends after this many items in all. Default no limit.
    pub fn total(mut self, items: u64) -> Self {
        self.left = items;
        self
    }

    /// Waits this long for the first item, and at a queue for the first of each burst. Another
    /// target is asked again every 100 ms while its reply is empty. Default not at all.
    pub fn wait(mut self, time: Duration) -> Self {
        self.request = self.request.wait_for_first(time);
        self
    }
}

partial_debug!(Bursts);

impl OpenScope {
    /// The next items; none at the end.
    pub(super) async fn fetch(&mut self, site: CallSite, bursts: &mut Bursts) -> Result<Vec<Item>> {
        let size = (bursts.request.batch_size() as u64).min(bursts.left) as usize;
        if size == 0 || matches!(bursts.source, Source::Exhausted) {
            return Ok(Vec::new());
        }
        if bursts.request.has_body() {
            let message = "a get takes no body; use a put";
            return Err(Error::new(ErrorKind::Request, message));
        }
        let index = self.participant(&bursts.target).await?;
        let mut items = Vec::new();
        let adapter = &self.participants[index].route.pool().adapter;
        if adapter.description().model.get_consumes() {
            let request = bursts.request.without_body().batch(size);
            let mut reply = self
                .exchange(Op::Get, site, &bursts.target, request)
                .await?;
            while let Some(item) = reply.next().await {
                items.push(item?);
            }
        } else {
            let mut source = match std::mem::replace(&mut bursts.source, Source::Exhausted) {
                Source::Unasked => {
                    let source = self.ask(site, index, bursts).await?;
                    self.participants[index].work.unread.push(bursts.id);
                    source
                }
                other => other,
            };
            while items.len() < size {
                let Source::Reading(reply, item) = source else {
                    break;
                };
                items.push(item);
                source = read_ahead(reply).await?;
            }
            if matches!(source, Source::Exhausted) {
                (self.participants[index].work.unread).retain(|id| *id != bursts.id);
            }
            bursts.source = source;
        }
        bursts.left -= items.len().min(size) as u64;
        Ok(items)
    }

    async fn ask(&mut self, site: CallSite, index: usize, bursts: &mut Bursts) -> Result<Source> {
        let Participant { route, mode, .. } = &self.participants[index];
        if bursts.left != u64::MAX
            && *mode == TransactionMode::None
            && route.pool().adapter.consumes(&bursts.request)
        {
            let message = "outside a transaction, this get would take away more than the `total` \
                           that its bursts hand out; limit the get itself";
            return Err(Error::new(ErrorKind::Request, message).at(&route.pool().name));
        }
        let deadline = Instant::now() + bursts.request.first_wait();
        let untouched = self.participants[index].work.since.is_none();
        loop {
            let request = bursts.request.without_body();
            let reply = self
                .exchange(Op::Get, site, &bursts.target, request)
                .await?;
            let source = read_ahead(Box::new(reply)).await?;
            if matches!(source, Source::Reading(..)) || Instant::now() >= deadline {
                return Ok(source);
            }
            // A transaction's lock or snapshot would keep out the very rows that it waits for.
            if untouched {
                self.participants[index].roll_back().await?;
                self.participants[index].forget();
            }
            sleep_until(deadline.min(Instant::now() + POLL)).await;
        }
    }
}

async fn read_ahead(mut reply: Box<Reply>) -> Result<Source> {
    match reply.next().await.transpose()? {
        None => Ok(Source::Exhausted),
        Some(Item::Bytes(_)) => {
            let message = "bursts are made of records or messages, and this reply is bytes";
            Err(Error::new(ErrorKind::Request, message).with_retry_safe(false))
        }
        Some(item) => Ok(Source::Reading(reply, item)),
    }
}
