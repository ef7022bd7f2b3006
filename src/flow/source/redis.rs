//! A Redis list or stream. The server holds what is fetched under the consumer's name until it is
//! acknowledged, and gives that first to the next run.

use async_trait::async_trait;

use super::{Base, Purpose, Supply, Tap, gather};
use crate::flow::batch::Batch;
use crate::flow::parcel::{Label, Meta};
use crate::flow::{refused, wrong};
use crate::{Record, Request, Result, Value};

/// After how many milliseconds the entries that another consumer holds are taken over.
const ABANDONED_AFTER: i64 = 5 * 60 * 1000;

pub(super) struct Key {
    base: Base,
    /// Unknown until the key, or what is held of it, exists.
    shape: Option<Shape>,
    /// What acknowledges each item of the batch: a digest, or an entry's id.
    taken: Vec<String>,
    fetched: u64,
}

#[derive(Clone, Copy)]
enum Shape {
    List,
    Stream,
}

impl Key {
    pub(super) fn open(base: Base) -> Result<Self> {
        base.takes_only("a Redis key", &["group", "consumer"])?;
        Ok(Self {
            base,
            shape: None,
            taken: Vec::new(),
            fetched: 0,
        })
    }

    fn key(&self) -> &str {
        self.base.from.what.trim()
    }

    fn group(&self) -> &str {
        self.base.from.group.as_deref().unwrap_or(&self.base.flow)
    }

    fn consumer(&self) -> &str {
        (self.base.from.consumer.as_deref()).unwrap_or(&self.base.flow)
    }

    fn held(&self) -> String {
        format!("{}:held:{}", self.key(), self.consumer())
    }

    async fn shape(&self) -> Result<Option<Shape>> {
        for key in [self.key().to_owned(), self.held()] {
            let reply =
                (self.base.broker).get(&self.base.from.resource, Request::new("TYPE").arg(key));
            match &reply.await?.bytes().await?[..] {
                b"none" => {}
                b"stream" => return Ok(Some(Shape::Stream)),
                b"list" if self.base.from.group.is_none() => return Ok(Some(Shape::List)),
                b"list" => return Err(wrong("`from` is a list, which takes no `group`")),
                other => {
                    let (key, other) = (self.key(), other.escape_ascii());
                    return Err(wrong(format!(
                        "`{key}` is a {other}, not a list or a stream"
                    )));
                }
            }
        }
        Ok(None)
    }

    fn script(&self, shape: Shape, wanted: usize) -> Request {
        let purpose = match self.base.purpose {
            Purpose::Preview => "preview",
            Purpose::Deliver { .. } => "deliver",
        };
        let (eval, wanted) = (Request::new("EVAL"), wanted.to_string());
        match shape {
            Shape::List => (eval.args([include_str!("list.lua"), "2", self.key(), &self.held()]))
                .args([&self.taken.len().to_string(), &wanted, purpose]),
            Shape::Stream => (eval.args([include_str!("stream.lua"), "1", self.key()]))
                .arg(self.taken.last().map_or("0", String::as_str))
                .args([&wanted, purpose, self.group(), self.consumer()])
                .arg(ABANDONED_AFTER),
        }
    }

    fn add(&mut self, shape: Shape, item: Record, batch: &mut Batch<'_>) -> Result<()> {
        let pair = match item.into_values().pop() {
            Some(Value::List(pair)) => <[Value; 2]>::try_from(pair).ok(),
            _ => None,
        };
        let Some([Value::Text(receipt), content]) = pair else {
            return Err(refused(
                "the server's answer to a script is not what it should be",
            ));
        };
        self.fetched += 1;
        let place = format!("{}/{}", self.base.from.resource, self.key());
        match (shape, content) {
            (Shape::List, item) => {
                let origin = format!("{place}, item {}", self.fetched);
                batch.add_message(bytes(item), origin, Meta::new())?;
            }
            (Shape::Stream, Value::List(fields)) => {
                let origin = format!("{place}, entry {receipt}");
                let meta = Meta::from([("entry_id".to_owned(), receipt.clone())]);
                match <[Value; 2]>::try_from(fields) {
                    Ok([_, only]) if batch.plan.from.reading != Default::default() => {
                        batch.add_message(bytes(only), origin, meta)?;
                    }
                    fields => {
                        let fields = fields.map_or_else(|all| all, Vec::from);
                        batch.add_record(record(fields), &Label::new(origin, meta))?;
                    }
                }
            }
            // It was deleted from the stream while it was held.
            (Shape::Stream, _) => {}
        }
        self.taken.push(receipt);
        Ok(())
    }
}

fn bytes(value: Value) -> Vec<u8> {
    match value {
        Value::Bytes(bytes) => bytes,
        Value::Text(text) => text.into(),
        _ => Vec::new(),
    }
}

/// From names and values in turn.
fn record(fields: Vec<Value>) -> Record {
    let mut fields = fields.into_iter();
    std::iter::from_fn(|| {
        let name = String::from_utf8_lossy(&bytes(fields.next()?)).into_owned();
        Some((name, fields.next()?))
    })
    .collect()
}

#[async_trait]
impl Tap for Key {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Supply> {
        if self.shape.is_none() {
            self.shape = self.shape().await?;
        }
        let Some(shape) = self.shape else {
            return Ok(Supply::Empty);
        };
        let script = self.script(shape, batch.room());
        let mut reply = self
            .base
            .broker
            .get(&self.base.from.resource, script)
            .await?;
        // The server holds those that are left unread, and gives them first the next time.
        let items = gather(&mut reply, batch.ceiling()).await?.records;
        drop(reply);
        if items.is_empty() {
            let has_only_deleted = batch.len() == 0 && !self.taken.is_empty();
            let is_stuck = has_only_deleted && self.base.purpose != Purpose::Preview;
            return Ok(if is_stuck {
                Supply::Closed
            } else {
                Supply::Empty
            });
        }
        for item in items {
            self.add(shape, item, batch)?;
        }
        Ok(Supply::More)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let request = match self.shape {
            Some(Shape::List) => {
                Request::new("EVAL").args([include_str!("list_done.lua"), "1", &self.held()])
            }
            Some(Shape::Stream) => Request::new("XACK").args([self.key(), self.group()]),
            None => return Ok(()),
        };
        let request = request.args(std::mem::take(&mut self.taken));
        (self
            .base
            .broker
            .put(&self.base.from.resource, request)
            .await)
            .map(drop)
    }

    async fn give_back(&mut self) {
        self.taken.clear();
    }

    fn holds_connection(&self) -> bool {
        false
    }
}
