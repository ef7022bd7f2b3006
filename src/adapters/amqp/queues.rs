//! What kind of queue a name stands for, which the protocol does not say.
//!
//! A quorum queue needs consumers. It writes each `basic.get` to disk, and takes their messages
//! back in any order. A classic queue needs `basic.get`: it may be one that is deleted, with its
//! messages, when a consumer leaves. They differ in that a quorum queue counts whoever holds a
//! message among its consumers.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::Instant;

use super::failure::{ACCESS_REFUSED, code, is_refusal, without_effect};
use super::publisher::Publisher;
use crate::{Error, ErrorKind, Result};

/// A quorum queue passes for classic if another consumer leaves just then, or it answers late.
const CLASSIC_FOR: Duration = Duration::from_secs(1);

const MOST_NAMES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Classic,
    Quorum,
    /// The user may not ask about it. RabbitMQ 4.2.6 and 4.3.0 want the right to configure it.
    Hidden,
}

/// What a pool has learnt, and when.
#[derive(Default)]
pub(super) struct Kinds(Mutex<HashMap<ShortString, (Kind, Instant)>>);

impl Kinds {
    pub(super) fn of(&self, name: &ShortString) -> Option<Kind> {
        let (kind, since) = *self.known().get(name)?;
        Some(kind).filter(|kind| *kind != Kind::Classic || since.elapsed() < CLASSIC_FOR)
    }

    pub(super) fn learn(&self, name: &ShortString, kind: Kind) {
        let mut known = self.known();
        if known.len() >= MOST_NAMES {
            known.clear();
        }
        known.insert(name.clone(), (kind, Instant::now()));
    }

    pub(super) fn forget(&self, name: &ShortString) {
        self.known().remove(name);
    }

    fn known(&self) -> MutexGuard<'_, HashMap<ShortString, (Kind, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Counts {
    /// The messages that nobody holds.
    pub(super) ready: usize,
    pub(super) consumers: usize,
}

/// Asks about queues on the channel of the puts, where a refusal takes no message back.
pub(super) struct Queues<'a> {
    pub(super) client: &'a lapin::Connection,
    pub(super) publisher: &'a mut Publisher,
    pub(super) kinds: &'a Kinds,
}

impl Queues<'_> {
    /// `None` if the server will not say.
    pub(super) async fn counts(&mut self, queue: &ShortString) -> Result<Option<Counts>> {
        let options = QueueDeclareOptions {
            passive: true,
            ..QueueDeclareOptions::default()
        };
        let found = self.declare(queue, options, FieldTable::default()).await?;
        Ok(found.map(|found| Counts {
            ready: found.message_count() as usize,
            consumers: found.consumer_count() as usize,
        }))
    }

    /// Refuses a queue that might count a returned message against a delivery limit. Only
    /// declaring a queue as it is shows its kind before a message is taken.
    pub(super) async fn check_preview(&mut self, queue: &ShortString) -> Result<()> {
        let options = QueueDeclareOptions {
            durable: true,
            ..QueueDeclareOptions::default()
        };
        let mut classic = FieldTable::default();
        classic.insert(
            "x-queue-type".into(),
            AMQPValue::LongString("classic".into()),
        );
        let is_harmless = match self.counts(queue).await? {
            Some(_) => self.declare(queue, options, classic).await?.is_some(),
            // The get is refused too, and says why.
            None => self.kinds.of(queue) != Some(Kind::Hidden),
        };
        if is_harmless {
            return Ok(());
        }
        let message = format!(
            "a dry run does not read `{queue}`: it may be a quorum queue, which counts each returned \
             message against its delivery limit"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    async fn declare(
        &mut self,
        queue: &ShortString,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<Option<lapin::Queue>> {
        let (is_passive, channel) = (options.passive, self.publisher.channel(self.client).await?);
        match channel
            .queue_declare(queue.clone(), options, arguments)
            .await
        {
            Ok(found) => Ok(Some(found)),
            Err(error) if is_refusal(&error) => {
                match is_passive && code(&error) == Some(ACCESS_REFUSED) {
                    true => self.kinds.learn(queue, Kind::Hidden),
                    false => self.kinds.forget(queue),
                }
                Ok(None)
            }
            Err(error) => Err(without_effect(error)),
        }
    }
}
