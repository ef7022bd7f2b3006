//! A queue, whose server holds what is fetched until the scope commits.

use async_trait::async_trait;

use super::{Base, Supply, Tap, release};
use crate::flow::batch::Batch;
use crate::flow::parcel::{Label, Meta};
use crate::{Error, ErrorKind, Item, Request, Result, Scope};

pub(super) struct Queue {
    base: Base,
    scope: Option<Scope>,
    /// In this run.
    fetched: u64,
}

impl Queue {
    pub(super) fn open(base: Base) -> Result<Self> {
        base.takes_only("a queue", &[])?;
        Ok(Self {
            base,
            scope: None,
            fetched: 0,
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
impl Tap for Queue {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Supply> {
        let (from, wanted, before) = (&self.base.from, batch.room(), self.fetched);
        let scope = self.scope.get_or_insert_with(|| self.base.scope());
        let request = Request::new(from.what.clone()).batch(wanted);
        let mut reply = scope.get(&from.resource, request).await?;
        while let Some(item) = reply.next().await.transpose()? {
            self.fetched += 1;
            match item {
                Item::Record(record) => {
                    batch.add_record(record, &Label::new(self.origin(None), Meta::new()))?;
                }
                Item::Message(message) => {
                    let origin = self.origin(message.meta.get("message_id"));
                    batch.add_message(message.body, origin, message.meta)?;
                }
                other => batch.add_message(other.into_bytes()?, self.origin(None), Meta::new())?,
            }
        }
        Ok(if self.fetched == before {
            Supply::Empty
        } else {
            Supply::More
        })
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Some(scope) = self.scope.take() else {
            return Ok(());
        };
        // Whatever the cause, the server has the messages again, and a new scope can take them.
        (scope.commit().await).map_err(|error| Error::from_source(ErrorKind::Connection, error))
    }

    async fn give_back(&mut self) {
        release(&mut self.scope).await;
    }
}
