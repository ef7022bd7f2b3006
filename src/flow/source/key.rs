//! A key, such as a list or a stream, whose adapter says how to consume it.

use async_trait::async_trait;
use futures_util::FutureExt;

use super::{Base, Identity, OpenSource, Purpose, Remaining, gather};
use crate::adapter::{Commands, Consumer, Subscription};
use crate::file_lock::FileLock;
use crate::flow::batch::Batch;
use crate::flow::checkpoint::Access;
use crate::flow::id::Id;
use crate::flow::parcel::{Label, Meta};
use crate::{Item, Result, Value};

pub(super) struct Key {
    base: Base,
    commands: &'static dyn Commands,
    subscription: Subscription,
    /// `None` until the key exists.
    consumer: Option<Box<dyn Consumer>>,
    /// What acknowledges each item of the batch.
    receipts: Vec<String>,
    fetched: u64,
    /// Whether it has given a record, whose receipt is its id.
    has_ids: bool,
    /// Keeps out a second run under this consumer's name, which would be given the same items.
    _lock: Option<FileLock>,
}

impl Key {
    pub(super) fn open(
        base: Base,
        commands: &'static dyn Commands,
        access: &Access,
    ) -> Result<Self> {
        base.takes_only("a key", &["group", "consumer", "id"])?;
        let mut subscription = Subscription::default();
        subscription.key = base.from.what.trim().to_owned();
        subscription.flow.clone_from(&base.flow);
        subscription.group.clone_from(&base.from.group);
        subscription.consumer.clone_from(&base.from.consumer);
        subscription.is_preview = base.purpose == Purpose::Preview;
        Ok(Self {
            _lock: access.lock_beside(Id::of(base.from.consumer.as_deref().unwrap_or("")))?,
            base,
            commands,
            subscription,
            consumer: None,
            receipts: Vec::new(),
            fetched: 0,
            has_ids: false,
        })
    }

    fn add(&self, receipt: &str, item: Item, batch: &mut Batch<'_>) -> Result<()> {
        let place = format!("{}/{}", self.base.from.resource, self.subscription.key);
        let Item::Record(record) = item else {
            let origin = format!("{place}, item {}", self.fetched);
            return batch.add_message(item.into_bytes()?, origin, Meta::new(), Id::random());
        };
        let origin = format!("{place}, entry {receipt}");
        let meta = Meta::from([("entry_id".to_owned(), receipt.to_owned())]);
        let id = Id::of(receipt).and_record(&record);
        let has_format = batch.plan.from.reading != Default::default();
        match record.values() {
            [Value::Bytes(only)] if has_format => batch.add_message(only.clone(), origin, meta, id),
            [Value::Text(only)] if has_format => {
                batch.add_message(only.clone().into(), origin, meta, id)
            }
            _ => batch.add_record(record, &Label::new(origin, meta), id),
        }
    }
}

#[async_trait]
impl OpenSource for Key {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let (broker, resource) = (&self.base.broker, &self.base.from.resource);
        let get = |request| broker.get(resource, request).boxed();
        if self.consumer.is_none() {
            self.consumer = self.commands.consumer(&self.subscription, &get).await?;
        }
        let Some(consumer) = &self.consumer else {
            return Ok(Remaining::Empty);
        };
        let mut reply = get(consumer.fetch(&self.receipts, batch.room())).await?;
        // The server holds those that are left unread, and gives them first the next time.
        let records = gather(&mut reply, batch.ceiling()).await?.records;
        drop(reply);
        if records.is_empty() {
            let has_only_deleted = batch.len() == 0 && !self.receipts.is_empty();
            return Ok(match has_only_deleted && !self.subscription.is_preview {
                true => Remaining::Closed,
                false => Remaining::Empty,
            });
        }
        for record in records {
            let (receipt, item) = consumer.read(record)?;
            self.fetched += 1;
            if let Some(item) = item {
                self.has_ids |= matches!(item, Item::Record(_));
                self.add(&receipt, item, batch)?;
            }
            self.receipts.push(receipt);
        }
        Ok(Remaining::More)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Some(consumer) = &self.consumer else {
            return Ok(());
        };
        let request = consumer.acknowledge(std::mem::take(&mut self.receipts));
        let put = self.base.broker.put(&self.base.from.resource, request);
        put.await.map(drop)
    }

    async fn identity(&mut self) -> Result<Identity> {
        let group = self.subscription.group.clone().unwrap_or_default();
        Ok(match self.has_ids {
            true => Identity::Shared(group),
            false => Identity::None,
        })
    }

    fn may_have_ids(&self) -> bool {
        self.fetched == 0
    }

    async fn is_held(&mut self) -> bool {
        let (Some(consumer), Some(first)) = (&self.consumer, self.receipts.first()) else {
            return true;
        };
        // Whoever takes items over, or reads under the same name, begins with the first.
        let held = async {
            let reply = (self.base.broker).get(&self.base.from.resource, consumer.fetch(&[], 1));
            let record = reply.await.ok()?.records().await.ok()?.pop()?;
            consumer.read(record).ok()
        };
        held.await.is_some_and(|(receipt, _)| receipt == *first)
    }

    async fn give_back(&mut self) {
        self.receipts.clear();
    }

    fn holds_connection(&self) -> bool {
        false
    }
}
