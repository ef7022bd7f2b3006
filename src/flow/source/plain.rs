//! Any get. It keeps no checkpoint: each poll repeats it, and reads all of its reply.

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::feed::{Feed, whole};
use super::{Base, OpenSource, Purpose, Remaining, release};
use crate::flow::batch::Batch;
use crate::flow::id::Id;
use crate::flow::parcel::{CONTENT_TYPE, Label, Meta};
use crate::flow::refused;
use crate::{Item, Reply, Request, Result, Scope};

pub(super) struct Plain {
    base: Base,
    scope: Option<Scope>,
    state: State,
    /// Whether a part of this reply is acknowledged.
    is_partly_done: bool,
    /// How often the get has begun again after that.
    restarts: u32,
}

enum State {
    Unasked,
    /// With the number of items so far.
    Items(Box<Reply>, u64),
    Rows(Box<Feed>),
    Drained,
}

impl Plain {
    pub(super) fn open(base: Base) -> Result<Self> {
        let it = format!("a get of `{}` that keeps no checkpoint", base.type_name);
        base.takes_only(&it, &["args", "meta"])?;
        Ok(Self {
            base,
            scope: None,
            state: State::Unasked,
            is_partly_done: false,
            restarts: 0,
        })
    }

    async fn ask(&mut self) -> Result<Reply> {
        let from = &self.base.from;
        let request = Request::new(from.what.clone()).args(&from.args);
        let request = (from.meta.iter()).fold(request, |all, (name, value)| all.meta(name, value));
        let scope = self.scope.insert(self.base.scope());
        scope.get(&from.resource, request).await
    }

    /// Takes a reply that has turned out to be bytes.
    async fn take_bytes(&mut self, first: Item, batch: &mut Batch<'_>) -> Result<Remaining> {
        let State::Items(reply, _) = std::mem::replace(&mut self.state, State::Drained) else {
            return Ok(Remaining::Closed);
        };
        let label = Label::new(self.base.from.resource.clone(), media_type(&reply));
        let items = stream::iter([Ok(first)]).chain(reply);
        match batch.plan.format_of_message(label.meta.get(CONTENT_TYPE)) {
            Some(format) => {
                self.state = State::Rows(Box::new(Feed::new(format, label, items)));
                Ok(Remaining::More)
            }
            None => {
                batch.add_bytes(whole(items, &label.origin).await?, &label, Id::random())?;
                Ok(Remaining::Closed)
            }
        }
    }
}

/// The one header that travels on. Others, such as cookies, are for the caller alone.
fn media_type(reply: &Reply) -> Meta {
    let found = reply.metadata().get("content-type").cloned();
    Meta::from_iter(found.map(|value| (CONTENT_TYPE.to_owned(), value)))
}

/// `None` if the batch's time is up first.
async fn in_time<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

#[async_trait]
impl OpenSource for Plain {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        match &mut self.state {
            State::Unasked if self.restarts >= batch.flow.attempts => {
                return Err(refused(format!(
                    "the reply of `{}` has broken off {} times, and each get repeats its records",
                    self.base.from.resource, self.restarts
                )));
            }
            State::Unasked => self.state = State::Items(Box::new(self.ask().await?), 0),
            State::Drained => {
                self.restarts = 0;
                self.state = State::Unasked;
                return Ok(Remaining::Empty);
            }
            State::Items(reply, count) => {
                let Some(next) = in_time(batch.deadline(), Reply::next(reply)).await else {
                    return Ok(Remaining::More);
                };
                *count += 1;
                let origin = format!("{}, item {count}", self.base.from.resource);
                match next.transpose()? {
                    Some(Item::Record(record)) => {
                        batch.add_record(record, &Label::new(origin, Meta::new()), Id::random())?;
                    }
                    // The whole answer of a service, which may be a long list or an empty one.
                    Some(Item::Message(message)) if reply.metadata().contains_key("status") => {
                        if batch.plan.format_of_message(None).is_some() {
                            return self.take_bytes(message.into(), batch).await;
                        }
                        batch.add_message(message.body, origin, media_type(reply), Id::random())?;
                    }
                    Some(Item::Message(message)) => {
                        batch.add_message(message.body, origin, message.meta, Id::random())?;
                    }
                    Some(bytes) => return self.take_bytes(bytes, batch).await,
                    None => self.state = State::Drained,
                }
            }
            State::Rows(feed) => {
                match in_time(batch.deadline(), feed.refill()).await.transpose()? {
                    Some(false) => self.state = State::Drained,
                    _ => feed.pour(batch, |_| Id::random())?,
                }
            }
        }
        Ok(match self.state {
            State::Drained => Remaining::Closed,
            _ => Remaining::More,
        })
    }

    async fn acknowledge(&mut self) -> Result<()> {
        if self.base.purpose == Purpose::Preview {
            return Ok(());
        }
        self.is_partly_done = !matches!(self.state, State::Drained);
        match self.scope.take_if(|_| !self.is_partly_done) {
            Some(scope) => scope.commit().await,
            None => Ok(()),
        }
    }

    fn has_moved_on(&self) -> bool {
        !self.is_partly_done
    }

    async fn give_back(&mut self) {
        self.restarts += u32::from(std::mem::take(&mut self.is_partly_done));
        self.state = State::Unasked;
        release(&mut self.scope).await;
    }
}
