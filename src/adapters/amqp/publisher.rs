//! The channel of the puts: publishing with confirms, and saying what became of the messages.

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join};
use futures_util::stream::FuturesOrdered;
use lapin::message::BasicReturnMessage;
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{Channel, Confirmation, ExchangeKind};

use super::connection::{close, is_open};
use super::failure::{
    ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, cause, code, is_refusal, without_effect,
};
use super::outbox::{Outgoing, Route};
use super::queues::{Kind, Kinds};
use crate::adapters::text::bad_request;
use crate::{Cause, Error, ErrorKind, Result};

/// The most messages that wait for their confirms at once.
const WINDOW: usize = 1000;

/// The bytes that they may have. The driver keeps a copy of each until it is written.
const WINDOW_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Publisher {
    channel: Option<Channel>,
    /// Confirms may be outstanding, and the driver would pin a late return on the next message.
    unfinished: bool,
}

impl Publisher {
    pub(super) async fn channel(&mut self, client: &lapin::Connection) -> Result<&Channel> {
        let channel = match self.channel.take().filter(is_open) {
            Some(channel) => channel,
            None => {
                let channel = client.create_channel().await.map_err(without_effect)?;
                let selected = channel.confirm_select(Default::default()).await;
                selected.map(|()| channel).map_err(without_effect)?
            }
        };
        Ok(self.channel.insert(channel))
    }

    /// Ends a put that was left unfinished.
    pub(super) async fn abandon(&mut self) -> Result<()> {
        match std::mem::take(&mut self.unfinished) {
            true => close(self.channel.take()).await,
            false => Ok(()),
        }
    }

    /// Fails unless the route's queue or exchange exists, if the user may know that.
    pub(super) async fn check(
        &mut self,
        client: &lapin::Connection,
        route: &Route,
        kinds: &Kinds,
    ) -> Result<()> {
        let name = if route.is_queue() {
            &route.key
        } else {
            &route.exchange
        };
        if kinds.of(name) == Some(Kind::Hidden) {
            return Ok(());
        }
        let (channel, none) = (self.channel(client).await?, FieldTable::default());
        let found = if route.is_queue() {
            let options = QueueDeclareOptions {
                passive: true,
                ..QueueDeclareOptions::default()
            };
            (channel
                .queue_declare(route.key.clone(), options, none)
                .await)
                .map(drop)
        } else {
            let options = ExchangeDeclareOptions {
                passive: true,
                ..ExchangeDeclareOptions::default()
            };
            let (name, ignored) = (route.exchange.clone(), ExchangeKind::Direct);
            channel.exchange_declare(name, ignored, options, none).await
        };
        match found {
            // Another connection's exclusive queue, as for a reply, takes messages all the same.
            Err(error) if code(&error) == Some(RESOURCE_LOCKED) => Ok(()),
            Err(error) if code(&error) == Some(ACCESS_REFUSED) => {
                kinds.learn(name, Kind::Hidden);
                Ok(())
            }
            Err(error) if code(&error) == Some(NOT_FOUND) => {
                let message = format!("the put is unroutable: {}", cause(&error));
                Err(bad_request(message).with_code(NOT_FOUND).with_source(error))
            }
            found => found.map_err(without_effect),
        }
    }

    /// Publishes in order, and stops at the first failure that it hears of.
    pub(super) async fn publish(
        &mut self,
        client: &lapin::Connection,
        messages: &[Outgoing],
        progress: impl Fn(),
    ) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let channel = self.channel(client).await?.clone();
        self.unfinished = true;
        let (mut under_way, mut bytes) = (FuturesOrdered::new(), 0);
        let mut counts = PublishCounts::default();
        let mut unsent = messages.iter().enumerate();
        loop {
            while counts.failure.is_none() && under_way.len() < WINDOW && bytes < WINDOW_BYTES {
                let Some((index, message)) = unsent.next() else {
                    break;
                };
                bytes += message.body.len();
                let probe = index == 0 && messages.len() > 1;
                under_way.push_back(send(&channel, message, probe));
            }
            let Some((message, result)) = under_way.next().await else {
                break;
            };
            bytes -= message.body.len();
            counts.add(message, result, messages.len() == 1);
            progress();
        }
        self.unfinished = false;
        counts.outcome(messages.len())
    }
}

enum PublishResult {
    Confirmed(Box<Confirmation>),
    /// The server closed the channel over the first message, and read none after it.
    TurnedAway(lapin::Error),
    Unconfirmed(lapin::Error),
}

/// A closed channel fails every message that is not confirmed yet, the stored ones too. The
/// answer to a `probe`, sent right behind the first message, tells whether there can be any.
async fn send<'a>(
    channel: &Channel,
    message: &'a Outgoing,
    probe: bool,
) -> (&'a Outgoing, PublishResult) {
    let options = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    let (exchange, key) = (message.route.exchange.clone(), message.route.key.clone());
    let properties = (*message.properties).clone();
    let confirm = async {
        let publish = channel.basic_publish(exchange, key, options, &message.body, properties);
        publish.await?.await
    };
    let probe = OptionFuture::from(probe.then(|| channel.basic_qos(0, Default::default())));
    let result = match join(confirm, probe).await {
        (Ok(confirmation), _) => PublishResult::Confirmed(Box::new(confirmation)),
        (Err(error), Some(Err(_))) if is_refusal(&error) => PublishResult::TurnedAway(error),
        (Err(error), _) => PublishResult::Unconfirmed(error),
    };
    (message, result)
}

#[derive(Default)]
struct PublishCounts {
    /// How many have had an answer.
    answered: usize,
    /// The places of those that are stored.
    stored: Vec<usize>,
    /// Those that may be stored.
    doubtful: usize,
    /// Returns whose own message has not had its answer yet. The driver gives a return to the first
    /// message that the next confirm covers, which may be an earlier one that is stored.
    returns: Vec<BasicReturnMessage>,
    turned_away: bool,
    /// Whether a queue has refused a message, which it may take later.
    is_full: bool,
    /// The first.
    failure: Option<(String, Option<lapin::Error>)>,
}

impl PublishCounts {
    fn add(&mut self, message: &Outgoing, result: PublishResult, is_alone: bool) {
        let route: &Route = &message.route;
        let Route { exchange, key } = route;
        self.answered += 1;
        let failure = match result {
            PublishResult::Confirmed(confirmation) => {
                match (self.claim(message, *confirmation), route.is_queue()) {
                    (Confirmation::Ack(None), _) => return self.stored.push(self.answered - 1),
                    (Confirmation::Ack(Some(returned)), _) => (unroutable(&returned), None),
                    (_, true) => {
                        self.is_full = true;
                        (
                            format!("the queue `{key}` refused a message; it may be full"),
                            None,
                        )
                    }
                    (_, false) => {
                        // The exchange's other queues may have taken it.
                        self.doubtful += 1;
                        let cause = format!("a queue behind `{exchange}` refused a message");
                        (cause + "; it may be full", None)
                    }
                }
            }
            PublishResult::TurnedAway(error) => {
                self.turned_away = true;
                (cause(&error), Some(error))
            }
            PublishResult::Unconfirmed(error) => {
                self.turned_away |= is_alone && is_refusal(&error);
                self.doubtful += 1;
                (cause(&error), Some(error))
            }
        };
        self.failure.get_or_insert(failure);
    }

    /// The confirmation with the return that belongs to `message`, if there is one.
    fn claim(&mut self, message: &Outgoing, confirmation: Confirmation) -> Confirmation {
        let is_ack = confirmation.is_ack();
        self.returns.extend(confirmation.take_message());
        if !is_ack {
            return Confirmation::Nack(None);
        }
        let own = (self.returns.iter()).position(|returned| is_return_of(returned, message));
        Confirmation::Ack(own.map(|at| self.returns.remove(at)))
    }

    fn outcome(mut self, all: usize) -> Result<()> {
        // A return that no message has claimed could be that of any which passed for stored.
        if let Some(cause) = self.returns.first().map(unroutable) {
            self.failure.get_or_insert((cause, None));
            self.doubtful += std::mem::take(&mut self.stored).len();
        }
        let Some((cause, source)) = self.failure else {
            return Ok(());
        };
        let (stored, doubtful) = (self.stored.len(), self.doubtful);
        let error = if self.is_full && stored + doubtful == 0 {
            Error::new(ErrorKind::Overloaded, cause).with_cause(Cause::Exhausted)
        } else if self.turned_away || stored + doubtful == 0 {
            bad_request(cause)
        } else {
            let counts = format!("of {all} messages, {stored} are stored and {doubtful} may be");
            Error::new(ErrorKind::OutcomeUnknown, format!("{cause} ({counts})"))
        };
        let error = error.with_stored(self.stored.iter().map(|at| *at as u64 + 1));
        Err(match source {
            Some(source) => error.with_optional_code(code(&source)).with_source(source),
            None => error,
        })
    }
}

/// A return has no tag. The server may have added headers to it.
fn is_return_of(returned: &BasicReturnMessage, message: &Outgoing) -> bool {
    let theirs = returned.properties.headers().as_ref();
    let mut ours = message.properties.headers().iter().flatten();
    returned.exchange == message.route.exchange
        && returned.routing_key == message.route.key
        && returned.data == message.body
        && ours.all(|(name, value)| theirs.and_then(|all| all.inner().get(name)) == Some(value))
}

fn unroutable(returned: &BasicReturnMessage) -> String {
    match (returned.exchange.as_str(), &returned.routing_key) {
        ("", queue) => format!("the put is unroutable: there is no queue `{queue}`"),
        (exchange, key) => format!(
            "the put is unroutable: the exchange `{exchange}` has no queue for the key `{key}`"
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lapin::message::Delivery;

    use super::*;

    #[test]
    fn a_return_that_comes_with_an_earlier_confirm_counts_against_its_own_message() {
        let returned = BasicReturnMessage {
            delivery: Delivery::mock(0, "events".into(), "other".into(), false, Vec::new()),
            reply_code: 312,
            reply_text: "NO_ROUTE".into(),
        };
        let mut counts = PublishCounts::default();
        for (key, returned) in [("known", Some(returned)), ("other", None), ("known", None)] {
            let message = Outgoing {
                route: Arc::new(Route {
                    exchange: "events".into(),
                    key: key.into(),
                }),
                properties: Arc::default(),
                body: Vec::new(),
            };
            let result = PublishResult::Confirmed(Box::new(Confirmation::Ack(returned)));
            counts.add(&message, result, false);
        }
        assert_eq!(counts.stored, [0, 2]);
        assert!(counts.returns.is_empty() && counts.failure.is_some());
    }
}
