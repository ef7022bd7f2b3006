//! The channel of the gets, and the messages on it that are not acknowledged yet.
//!
//! A batch is a pipeline of `basic.get`s. Unlike a consumer, that takes no message beyond the
//! batch, and learns at once that the queue is empty. A consumer serves only to wait.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicNackOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use tokio::time::{Instant, timeout_at};

use super::connection::{close, is_open};
use super::failure::{cause, code, without_effect};
use super::link::Link;
use super::meta;
use crate::adapter::ReplyWriter;
use crate::adapters::text::bad_request;
use crate::{Error, ErrorKind, Request, Result};

/// The most gets that are under way at once.
const WINDOW: usize = 1000;

/// The bytes that they may bring, judged by the largest message so far.
const WINDOW_BYTES: usize = 8 << 20;

/// What a pool has learnt of its messages.
#[derive(Default)]
pub(super) struct Sizes {
    /// Small messages have been followed by more large ones than may be held at once.
    are_uneven: AtomicBool,
}

/// What bounds the memory of one round trip.
pub(super) struct FetchLimit<'a> {
    pub(super) link: &'a Link,
    pub(super) sizes: &'a Sizes,
    pub(super) limit_mib: usize,
}

impl FetchLimit<'_> {
    /// The most gets that may be under way, after a message of this size.
    fn window(&self, largest: usize) -> usize {
        let bytes = WINDOW_BYTES.min(self.limit_mib.saturating_mul(1 << 20) / 2);
        match self.sizes.are_uneven.load(Relaxed) {
            true => 1,
            false => (bytes / largest).clamp(1, WINDOW),
        }
    }

    /// Awaits up to `count` messages. If it is dropped, the limit holds until the rollback.
    async fn bound<T>(&self, count: usize, messages: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.limit_mib;
        self.link.limit_reads(Some(limit.saturating_mul(1 << 20)));
        let outcome = messages.await;
        self.link.limit_reads(None);
        if !self.link.is_over_limit() {
            return outcome;
        }
        if count == 1 {
            let message =
                format!("the next message takes more than {limit} MiB; raise `buffer_mib`");
            return Err(bad_request(message));
        }
        self.sizes.are_uneven.store(true, Relaxed);
        let message = format!(
            "more than {limit} MiB of messages came at once, so they go back, and will be taken \
             one at a time"
        );
        Err(Error::new(ErrorKind::Connection, message))
    }
}

#[derive(Default)]
pub(super) struct Receiver {
    channel: Option<Channel>,
    /// Kept here so that it outlives its channel: dropping it sooner would have the driver cancel
    /// it behind our back.
    consumer: Option<Consumer>,
    /// The tag of the last delivery on the channel.
    last_tag: u64,
    /// How many messages have been taken and not acknowledged.
    held: usize,
    /// A get has not come to its end, so more may be on their way.
    unfinished: bool,
}

impl Receiver {
    pub(super) fn is_settled(&self) -> bool {
        self.held == 0 && !self.unfinished
    }

    /// Tags belong to one channel, so a closed one is replaced only when none is held.
    async fn channel(&mut self, client: &lapin::Connection) -> Result<Channel> {
        if let Some(channel) = self.channel.as_ref().filter(|channel| is_open(channel)) {
            return Ok(channel.clone());
        }
        if self.held > 0 {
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
        prefetch_one(&channel).await.map_err(without_effect)
    }

    /// Takes the request's messages off `queue` and writes them to `reply`.
    pub(super) async fn take(
        &mut self,
        client: &lapin::Connection,
        fetch_limit: &FetchLimit<'_>,
        queue: &ShortString,
        request: &Request,
        reply: &ReplyWriter,
    ) -> Result<()> {
        let channel = self.channel(client).await?;
        let deadline = Instant::now() + request.first_wait();
        self.unfinished = true;
        let (wanted, mut taken, mut largest) = (request.batch_size(), 0, 1);
        // The first get tells how many more there are to ask for.
        let mut window = 1;
        while window > 0 {
            let (mut deliveries, mut left) = fetch_limit
                .bound(window, fetch(&channel, queue, window))
                .await?;
            if deliveries.is_empty() && taken == 0 && Instant::now() < deadline {
                let first = self.wait(&channel, queue, deadline, reply);
                deliveries.extend(fetch_limit.bound(1, first).await?);
                left = deliveries.len();
            }
            for delivery in deliveries {
                self.hold(&channel, delivery.delivery_tag).await?;
                (taken, largest) = (taken + 1, largest.max(delivery.data.len()));
                let message = meta::message(delivery);
                if wanted == 1 {
                    for (name, value) in &message.meta {
                        reply.set_meta(name, value);
                    }
                }
                reply.send(message).await;
            }
            window = fetch_limit.window(largest).min(left).min(wanted - taken);
        }
        self.unfinished = false;
        Ok(())
    }

    async fn hold(&mut self, channel: &Channel, tag: u64) -> Result<()> {
        // The driver drops a delivery that comes after its consumer's end. One acknowledgement
        // covers all earlier tags, and must not cover that one.
        for skipped in self.last_tag + 1..tag {
            requeue(channel, skipped, false).await?;
        }
        (self.last_tag, self.held) = (tag, self.held + 1);
        Ok(())
    }

    async fn wait(
        &mut self,
        channel: &Channel,
        queue: &ShortString,
        deadline: Instant,
        reply: &ReplyWriter,
    ) -> Result<Option<Delivery>> {
        prefetch_one(channel).await.map_err(without_effect)?;
        let (any_tag, options) = Default::default();
        let consumer =
            channel.basic_consume(queue.clone(), any_tag, options, FieldTable::default());
        let consumer = self
            .consumer
            .insert(consumer.await.map_err(without_effect)?);
        // The engine polls before it gives up for lack of progress, so this keeps it waiting.
        let next = poll_fn(|cx| {
            reply.progress();
            consumer.poll_next_unpin(cx)
        });
        let first = match timeout_at(deadline, next).await {
            Ok(Some(delivery)) => Some(delivery.map_err(without_effect)?),
            Ok(None) => return Err(bad_request(ENDED)),
            Err(_) => None,
        };
        let cancelled = channel.basic_cancel(consumer.tag(), Default::default());
        cancelled.await.map_err(without_effect)?;
        // A message may have crossed the cancellation.
        let first = match first {
            None => consumer.next().now_or_never().flatten().transpose(),
            first => Ok(first),
        };
        self.consumer = None;
        first.map_err(without_effect)
    }

    /// Acknowledges all that is held. With `surely`, waits until the server has seen that.
    pub(super) async fn acknowledge(
        &mut self,
        client: &lapin::Connection,
        surely: bool,
    ) -> Result<()> {
        if self.held == 0 {
            return Ok(());
        }
        let channel = self.channel(client).await?;
        let mut sent = (channel.basic_ack(self.last_tag, BasicAckOptions { multiple: true })).await;
        if surely && sent.is_ok() {
            // An acknowledgement has no answer, but a channel's methods are handled in order.
            sent = prefetch_one(&channel).await;
        }
        sent.map_err(|error| {
            let cause = cause(&error);
            let message = format!("the acknowledgement may not have arrived: {cause}");
            let ours = Error::new(ErrorKind::OutcomeUnknown, message);
            ours.with_optional_code(code(&error)).with_source(error)
        })?;
        self.held = 0;
        Ok(())
    }

    /// Puts all that is held, or on its way, back on its queue.
    pub(super) async fn give_back(&mut self) -> Result<()> {
        if !self.is_settled() {
            // RabbitMQ answers a close before it requeues what `basic.get` took, so the next get
            // could miss that. A consumer would only be sent its message again.
            if let (Some(channel), None) = (&self.channel, &self.consumer) {
                // If this fails, the channel is closed, which requeues too.
                let _ = requeue(channel, 0, true).await;
            }
            close(self.channel.take()).await?;
            *self = Self::default();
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

/// Limits each consumer to one message. It is also the cheapest method that has an answer.
async fn prefetch_one(channel: &Channel) -> lapin::Result<()> {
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
