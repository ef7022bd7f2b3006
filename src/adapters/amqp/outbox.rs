//! Messages that are waiting to be published.
//!
//! A message cannot be called back. So a put reads its whole body before it publishes any, and a
//! scope keeps its puts here until the commit. The protocol's own transactions would hold the same
//! bytes on the server, without a limit, and could not undo one put and keep the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use lapin::BasicProperties;
use lapin::types::ShortString;

use super::failure::{queue_name, short};
use super::meta;
use crate::adapters::text::bad_request;
use crate::{Body, Item, Request, Result, Value};

/// Where a put goes. A queue is the routing key at the exchange without a name.
#[derive(PartialEq)]
pub(super) struct Route {
    pub(super) exchange: ShortString,
    pub(super) key: ShortString,
}

impl Route {
    pub(super) fn of(request: &Request) -> Result<Self> {
        let (exchange, key) = match request.arguments() {
            [] => ("", queue_name(request.what())?),
            [Value::Text(key)] => (request.what(), short("the routing key", key)?),
            _ => {
                return Err(bad_request(
                    "a put to a queue takes no argument, and one to an exchange takes one: the \
                     routing key, as text",
                ));
            }
        };
        let exchange = short("the exchange's name", exchange)?;
        Ok(Self { exchange, key })
    }

    pub(super) fn is_queue(&self) -> bool {
        self.exchange.is_empty()
    }
}

pub(super) struct Outgoing {
    pub(super) route: Arc<Route>,
    pub(super) properties: Arc<BasicProperties>,
    pub(super) body: Vec<u8>,
}

pub(super) struct Outbox {
    pub(super) messages: Vec<Outgoing>,
    bytes: usize,
    limit_mib: u16,
    frame_max: usize,
}

impl Outbox {
    pub(super) fn new(limit_mib: u16, client: &lapin::Connection) -> Self {
        Self {
            messages: Vec::new(),
            bytes: 0,
            limit_mib,
            frame_max: client.configuration().frame_max() as usize,
        }
    }

    pub(super) fn ends_with(&self, route: &Route) -> bool {
        (self.messages.last()).is_some_and(|last| *last.route == *route)
    }

    /// Adds the messages of a body, or none of them, and says how many they are.
    pub(super) async fn add(&mut self, route: Route, body: Body, request: &Request) -> Result<u64> {
        let (count, bytes) = (self.messages.len(), self.bytes);
        if let Err(error) = self.read(Arc::new(route), body, request.metadata()).await {
            self.messages.truncate(count);
            self.bytes = bytes;
            return Err(error);
        }
        Ok((self.messages.len() - count) as u64)
    }

    async fn read(
        &mut self,
        route: Arc<Route>,
        mut items: Body,
        meta: &BTreeMap<String, String>,
    ) -> Result<()> {
        let (mut of_bytes, mut of_records) = (None, None);
        let mut in_bytes = false;
        while let Some(item) = items.next().await {
            let item = item?;
            let follows_bytes = std::mem::replace(&mut in_bytes, matches!(item, Item::Bytes(_)));
            let (body, properties) = match (item, self.messages.last_mut()) {
                (Item::Bytes(more), Some(last)) if follows_bytes => {
                    last.body.extend(&more);
                    self.count(more.len())?;
                    continue;
                }
                (Item::Message(message), _) => {
                    (message.body, self.properties(&message.meta, meta)?)
                }
                (Item::Record(record), _) => {
                    let json = [("content_type", "application/json")];
                    let properties = self.shared(&mut of_records, &json, meta)?;
                    (record.to_json()?.into_bytes(), properties)
                }
                (bytes, _) => (bytes.into_bytes()?, self.shared(&mut of_bytes, &[], meta)?),
            };
            self.count(size_of::<Outgoing>() + body.len())?;
            self.messages.push(Outgoing {
                route: route.clone(),
                properties,
                body,
            });
        }
        Ok(())
    }

    /// The properties that all items of one kind have, made for the first of them.
    fn shared(
        &mut self,
        made: &mut Option<Arc<BasicProperties>>,
        own: &[(&str, &str)],
        request: &BTreeMap<String, String>,
    ) -> Result<Arc<BasicProperties>> {
        if let Some(properties) = made {
            return Ok(properties.clone());
        }
        let own = own.iter().map(|&(name, value)| (name.into(), value.into()));
        Ok(made
            .insert(self.properties(&own.collect(), request)?)
            .clone())
    }

    fn properties(
        &mut self,
        own: &BTreeMap<String, String>,
        request: &BTreeMap<String, String>,
    ) -> Result<Arc<BasicProperties>> {
        let (properties, size) = meta::properties(own, request)?;
        if size > self.frame_max {
            let most = self.frame_max;
            return Err(bad_request(format!(
                "a message's metadata takes {size} bytes, and must fit one frame of {most}"
            )));
        }
        if let Some(last) = (self.messages.last()).filter(|last| *last.properties == properties) {
            return Ok(last.properties.clone());
        }
        self.count(size_of::<BasicProperties>() + size)?;
        Ok(Arc::new(properties))
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes as u64 > u64::from(self.limit_mib) << 20 {
            return Err(bad_request(format!(
                "more than {} MiB would be waiting to be published; put or commit in smaller \
                 parts, or raise `buffer_mib`",
                self.limit_mib
            )));
        }
        Ok(())
    }
}
