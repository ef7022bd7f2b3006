//! A queue, whose server holds what is fetched until the scope commits.

use async_trait::async_trait;

use super::{Base, OpenSource, Purpose, Remaining, release};
use crate::flow::batch::{Batch, LARGEST_PARCEL};
use crate::flow::id::Id;
use crate::flow::parcel::{Label, Meta};
use crate::{Error, ErrorKind, Item, Request, Result, Scope};

pub(super) struct Queue {
    base: Base,
    scope: Option<Scope>,
    /// In this run.
    fetched: u64,
    /// The size of the largest item that was seen since the last batch was acknowledged.
    largest: usize,
    /// The same for that batch.
    largest_before: usize,
}

impl Queue {
    pub(super) fn open(base: Base) -> Result<Self> {
        base.takes_only("a queue", &["id"])?;
        Ok(Self {
            base,
            scope: None,
            fetched: 0,
            largest: 0,
            largest_before: 0,
        })
    }

    fn origin(&self, id: Option<&String>) -> String {
        let (resource, queue) = (&self.base.from.resource, &self.base.from.what);
        match id {
            Some(id) => format!("{resource}/{queue}, message `{}`", id.escape_debug()),
            None => format!("{resource}/{queue}, message {}", self.fetched),
        }
    }
}

#[async_trait]
impl OpenSource for Queue {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let fitting = LARGEST_PARCEL / self.largest.max(self.largest_before).max(1);
        let wanted = match batch.len() {
            // It shows their size, and whether the queue keeps its order if more are taken.
            0 => 1,
            _ => batch.room().min(fitting).max(1),
        };
        let is_preview = self.base.purpose == Purpose::Preview;
        let (from, before) = (&self.base.from, self.fetched);
        let scope = self.scope.get_or_insert_with(|| self.base.scope());
        let request = Request::new(from.what.clone()).batch(wanted);
        let request = if is_preview {
            request.preview()
        } else {
            request
        };
        let mut reply = scope.get(&from.resource, request).await?;
        let mut is_too_much = false;
        while let Some(item) = reply.next().await.transpose()? {
            if batch.bytes() > batch.ceiling() {
                // The rest is still read, so that the rollback puts all back in their order.
                is_too_much = true;
                continue;
            }
            self.fetched += 1;
            let (bytes, id) = (batch.bytes(), Id::random());
            match item {
                Item::Record(record) => {
                    batch.add_record(record, &Label::new(self.origin(None), Meta::new()), id)?;
                }
                Item::Message(message) => {
                    let origin = self.origin(message.meta.get("message_id"));
                    batch.add_message(message.body, origin, message.meta, id)?;
                }
                other => {
                    batch.add_message(other.into_bytes()?, self.origin(None), Meta::new(), id)?
                }
            }
            self.largest = self.largest.max(batch.bytes() - bytes);
        }
        if is_too_much {
            // A commit would acknowledge those that were passed over. Fewer are asked for next.
            batch.clear();
            release(&mut self.scope).await;
        }
        Ok(if self.fetched == before {
            Remaining::Empty
        } else if reply.metadata().contains_key("settle") && !is_too_much && !is_preview {
            Remaining::Closed
        } else {
            Remaining::More
        })
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Some(scope) = self.scope.take() else {
            return Ok(());
        };
        self.largest_before = std::mem::take(&mut self.largest);
        // Whatever the cause, the server has the messages again, and a new scope can take them.
        (scope.commit().await).map_err(|error| Error::from_source(ErrorKind::Connection, error))
    }

    async fn give_back(&mut self) {
        release(&mut self.scope).await;
    }
}
