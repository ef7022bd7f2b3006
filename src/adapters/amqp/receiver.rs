//! The channel of the gets, and the messages on it that are not acknowledged yet.
//!
//! No message beyond the batch is taken, so none has to be given back. A classic queue is read by a
//! pipeline of `basic.get`s. A quorum queue is read by a consumer whose prefetch is the number of
//! messages that are wanted and there, and which is cancelled when it has them.

use std::future::poll_fn;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicNackOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use tokio::time::{Instant, sleep, timeout};

use super::connection::{close, is_open};
use super::failure::{cause, code, without_effect};
use super::fetch_limit::FetchLimit;
use super::meta;
use super::queues::{Counts, Kind, Queues};
use crate::adapter::ReplyWriter;
use crate::adapters::text::bad_request;
use crate::{Error, ErrorKind, Request, Result};

/// The most `basic.get`s that are under way at once.
const MOST_GETS: usize = 1000;

/// How long a consumer waits for a message that was there, before it concludes that another has it.
const TAKEN_AFTER: Duration = Duration::from_millis(250);

/// RabbitMQ 3 takes back the messages of up to 32 consumers in the order of their tags.
const ORDERED_CONSUMERS: usize = 16;

/// How often a quorum queue is asked whether it has its messages back, and the pause between.
const RETURN_POLLS: (u32, Duration) = (200, Duration::from_millis(5));

#[derive(Default)]
pub(super) struct Receiver {
    channel: Option<Channel>,
    /// Kept here so that it outlives its channel: dropping it sooner would have the driver cancel
    /// it behind our back.
    consumer: Option<Consumer>,
    /// How many the channel has had.
    consumers: u64,
    /// The tag of the last delivery on the channel.
    last_tag: u64,
    held: Held,
    /// A get has not come to its end, so more may be on their way.
    unfinished: bool,
}

/// The messages that have been taken and not acknowledged.
#[derive(Default)]
struct Held {
    count: usize,
    /// The size of the largest, plus one.
    largest: usize,
    /// How many consumers brought them.
    consumers: usize,
    /// The quorum queue that the last of them came from.
    quorum: Option<ShortString>,
    /// The tag of the first, if a `basic.get` brought it from a quorum queue.
    leading_get: Option<u64>,
}

impl Receiver {
    pub(super) fn is_settled(&self) -> bool {
        self.held.count == 0 && !self.unfinished
    }

    /// Tags belong to one channel, so a closed one is replaced only when none is held.
    async fn channel(&mut self, client: &lapin::Connection) -> Result<Channel> {
        if let Some(channel) = self.channel.as_ref().filter(|channel| is_open(channel)) {
            return Ok(channel.clone());
        }
        if self.held.count > 0 {
            let (kind, what) = match client.status().connected() {
                true => (ErrorKind::Request, "closed the channel"),
                false => (ErrorKind::Connection, "is no longer connected"),
            };
            let message = format!("the server {what}, and has taken back the messages read so far");
            return Err(Error::new(kind, message));
        }
        let channel = client.create_channel().await.map_err(without_effect)?;
        *self = Self::default();
        Ok(self.channel.insert(channel).clone())
    }

    pub(super) async fn ping(&mut self, client: &lapin::Connection) -> Result<()> {
        let channel = self.channel(client).await?;
        round_trip(&channel).await.map_err(without_effect)
    }

    /// Takes the request's messages off `queue` and writes them to `reply`.
    pub(super) async fn take(
        &mut self,
        queues: &mut Queues<'_>,
        limit: &FetchLimit<'_>,
        queue: &ShortString,
        request: &Request,
        reply: &ReplyWriter,
    ) -> Result<()> {
        let channel = self.channel(queues.client).await?;
        if request.is_preview() && self.held.count == 0 {
            queues.check_preview(queue).await?;
        }
        let deadline = Instant::now() + request.first_wait();
        self.unfinished = true;
        let (wanted, mut taken) = (request.batch_size(), 0);
        let mut kind = match wanted == 1 && !request.is_in_scope() {
            true => Some(Kind::Classic),
            false => queues.kinds.of(queue),
        };
        // The first round tells how many more there are to ask for.
        let mut left = 1;
        while left > 0 && taken < wanted {
            let most = limit.window(self.held.largest).min(wanted - taken);
            let counts = match kind {
                None | Some(Kind::Quorum) => queues.counts(queue).await?,
                Some(Kind::Classic | Kind::Hidden) => None,
            };
            let consumers = self.held.consumers;
            let mut deliveries;
            (deliveries, left) = match (kind, counts) {
                (
                    Some(Kind::Quorum),
                    Some(Counts {
                        ready: ready @ 1.., ..
                    }),
                ) => {
                    let count = most.min(ready);
                    let consumed = self.consume(&channel, queue, count, TAKEN_AFTER, reply);
                    let consumed = limit.bound(count, consumed).await;
                    if !consumed.as_ref().is_ok_and(|some| !some.is_empty()) {
                        // It may have been declared anew, as a queue with one active consumer.
                        queues.kinds.forget(queue);
                        kind = None;
                    }
                    let consumed = consumed?;
                    let left = ready - consumed.len();
                    (consumed, left)
                }
                // A queue that is slow to answer is said to have no messages and no consumers.
                (Some(Kind::Quorum), Some(Counts { consumers: 1.., .. })) => (Vec::new(), 0),
                _ => {
                    let count = if counts.is_some() {
                        1
                    } else {
                        most.min(left).min(MOST_GETS)
                    };
                    limit.bound(count, fetch(&channel, queue, count)).await?
                }
            };
            let patience = deadline.saturating_duration_since(Instant::now());
            if deliveries.is_empty() && taken == 0 && !patience.is_zero() {
                let first = self.consume(&channel, queue, 1, patience, reply);
                deliveries = limit.bound(1, first).await?;
                left = deliveries.len();
            }
            let Some(first_tag) = deliveries.first().map(|first| first.delivery_tag) else {
                continue;
            };
            match (kind, counts) {
                (None, Some(before)) => {
                    let after = queues.counts(queue).await?;
                    let found = match after.is_some_and(|now| now.consumers > before.consumers) {
                        true => Kind::Quorum,
                        false => Kind::Classic,
                    };
                    queues.kinds.learn(queue, found);
                    kind = Some(found);
                }
                (_, None) => kind = Some(Kind::Classic),
                _ => {}
            }
            if kind == Some(Kind::Quorum) {
                self.held.quorum = Some(queue.clone());
                let is_by_get = self.held.consumers == consumers;
                if is_by_get && self.held.count == 0 {
                    self.held.leading_get = Some(first_tag);
                }
                // If more were taken and the connection failed, they would go back out of order.
                let may_reorder = is_by_get || self.held.consumers >= ORDERED_CONSUMERS;
                // One that fails each time must not use up the delivery limit of those beside it.
                let was_returned = deliveries.iter().any(|one| one.redelivered);
                if request.is_in_scope() && (may_reorder || was_returned) {
                    reply.set_meta("settle", "now");
                }
            }
            for delivery in deliveries {
                self.hold(&channel, &delivery).await?;
                taken += 1;
                let message = meta::message(delivery);
                if wanted == 1 {
                    for (name, value) in &message.meta {
                        reply.set_meta(name, value);
                    }
                }
                reply.send(message).await;
            }
        }
        self.unfinished = false;
        Ok(())
    }

    async fn hold(&mut self, channel: &Channel, delivery: &Delivery) -> Result<()> {
        // The driver drops a delivery that comes after its consumer's end. One acknowledgement
        // covers all earlier tags, and must not cover that one.
        for skipped in self.last_tag + 1..delivery.delivery_tag {
            requeue(channel, skipped, false).await?;
        }
        self.last_tag = delivery.delivery_tag;
        self.held.count += 1;
        self.held.largest = self.held.largest.max(delivery.data.len() + 1);
        Ok(())
    }

    /// Up to `count` messages, as long as each comes within `patience`.
    async fn consume(
        &mut self,
        channel: &Channel,
        queue: &ShortString,
        count: usize,
        patience: Duration,
        reply: &ReplyWriter,
    ) -> Result<Vec<Delivery>> {
        let prefetch = channel.basic_qos(count.try_into().unwrap_or(u16::MAX), Default::default());
        prefetch.await.map_err(without_effect)?;
        // RabbitMQ 3 closes the connection if a tag that still holds messages is used again.
        self.consumers += 1;
        let tag = ShortString::from(format!("tollgate-{:012}", self.consumers));
        let consumer = channel.basic_consume(
            queue.clone(),
            tag,
            Default::default(),
            FieldTable::default(),
        );
        let consumer = self
            .consumer
            .insert(consumer.await.map_err(without_effect)?);
        let mut deliveries = Vec::with_capacity(count);
        while deliveries.len() < count {
            // The engine polls before it gives up for lack of progress, so this keeps it waiting.
            let next = poll_fn(|cx| {
                reply.progress();
                consumer.poll_next_unpin(cx)
            });
            match timeout(patience, next).await {
                Ok(Some(delivery)) => deliveries.push(delivery.map_err(without_effect)?),
                Ok(None) => return Err(bad_request(ENDED)),
                Err(_) => break,
            }
        }
        let cancelled = channel.basic_cancel(consumer.tag(), Default::default());
        cancelled.await.map_err(without_effect)?;
        // Messages may have crossed the cancellation.
        while let Some(delivery) = consumer.next().now_or_never().flatten() {
            deliveries.push(delivery.map_err(without_effect)?);
        }
        self.consumer = None;
        self.held.consumers += usize::from(!deliveries.is_empty());
        Ok(deliveries)
    }

    /// Acknowledges all that is held. With `surely`, waits until the server has seen that.
    pub(super) async fn acknowledge(
        &mut self,
        client: &lapin::Connection,
        surely: bool,
    ) -> Result<()> {
        if self.held.count == 0 {
            return Ok(());
        }
        let channel = self.channel(client).await?;
        let mut sent = (channel.basic_ack(self.last_tag, BasicAckOptions { multiple: true })).await;
        if surely && sent.is_ok() {
            // An acknowledgement has no answer, but a channel's methods are handled in order.
            sent = round_trip(&channel).await;
        }
        sent.map_err(|error| {
            let cause = cause(&error);
            let message = format!("the acknowledgement may not have arrived: {cause}");
            let ours = Error::new(ErrorKind::OutcomeUnknown, message);
            ours.with_optional_code(code(&error)).with_source(error)
        })?;
        self.held = Held::default();
        Ok(())
    }

    /// Puts all that is held, or on its way, back on its queue. RabbitMQ answers a close before it
    /// requeues, so with that alone the next get could overtake them.
    pub(super) async fn give_back(&mut self, queues: &mut Queues<'_>, major: u32) -> Result<()> {
        let channel = match &self.channel {
            _ if self.is_settled() => return Ok(()),
            channel => channel.clone().filter(is_open),
        };
        // A consumer would only be sent a requeued message again. If a requeue fails, the channel
        // is closed, which requeues too.
        let requeues = channel.as_ref().filter(|_| self.consumer.is_none());
        let mut awaited = None;
        match (self.held.quorum.clone(), requeues) {
            (None, Some(channel)) => drop(requeue(channel, 0, true).await),
            (None, None) => {}
            // Only a close keeps their order there, but RabbitMQ 4 takes a get's back last.
            (Some(queue), _) => {
                let leading = self
                    .held
                    .leading_get
                    .filter(|_| major >= 4 && self.held.count > 1);
                if let Some((channel, tag)) = requeues.zip(leading) {
                    let _ = requeue(channel, tag, false).await;
                    let _ = round_trip(channel).await;
                }
                if channel.is_some() {
                    awaited = queues.counts(&queue).await?.map(|before| (queue, before));
                }
            }
        }
        let ours = self.held.consumers.max(1);
        close(self.channel.take()).await?;
        *self = Self::default();
        let Some((queue, before)) = awaited else {
            return Ok(());
        };
        for _ in 0..RETURN_POLLS.0 {
            let others = before.consumers.saturating_sub(ours);
            match queues.counts(&queue).await? {
                Some(now) if now.consumers > others => sleep(RETURN_POLLS.1).await,
                _ => break,
            }
        }
        Ok(())
    }
}

const ENDED: &str = "the server ended the wait for a message; the queue may have been deleted";

/// With `multiple`, the tag 0 stands for all.
async fn requeue(channel: &Channel, tag: u64, multiple: bool) -> Result<()> {
    let requeue = true;
    let sent = channel.basic_nack(tag, BasicNackOptions { multiple, requeue });
    sent.await.map_err(without_effect)
}

/// The cheapest method that has an answer.
async fn round_trip(channel: &Channel) -> lapin::Result<()> {
    channel.basic_qos(1, Default::default()).await
}

/// Up to `count` messages in one round trip, and how many the queue has left.
async fn fetch(
    channel: &Channel,
    queue: &ShortString,
    count: usize,
) -> Result<(Vec<Delivery>, usize)> {
    let gets = (0..count).map(|_| channel.basic_get(queue.clone(), Default::default()));
    let (mut deliveries, mut left) = (Vec::with_capacity(count), 0);
    for answer in join_all(gets).await {
        let answer = answer.map_err(without_effect)?;
        left = answer.as_ref().map_or(0, |got| got.message_count as usize);
        deliveries.extend(answer.map(|got| got.delivery));
    }
    // `join_all` does not promise to start its futures in order.
    deliveries.sort_by_key(|delivery| delivery.delivery_tag);
    Ok((deliveries, left))
}
