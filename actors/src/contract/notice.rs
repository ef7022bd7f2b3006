//! What a subscriber asks for, and what it is told.

use std::borrow::Cow;
use std::sync::Arc;

/// What to subscribe to. A string converts into a channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topic {
    /// The channel of exactly this name.
    Channel(String),
    /// Every channel that matches, as `orders.*` does in Redis.
    Pattern(String),
}

impl<T: Into<String>> From<T> for Topic {
    fn from(channel: T) -> Self {
        Self::Channel(channel.into())
    }
}

/// One item of a [`Subscriber`](crate::Subscriber).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Something was published.
    Message(Notification),
    /// Messages may be missing here, after an outage or because the subscriber fell behind. Nothing
    /// that is published from now on is, so this is the time to read the present state again.
    Missed,
}

/// A message on a channel. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification(Arc<Parts>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Parts {
    topic: Topic,
    channel: String,
    payload: Vec<u8>,
    sender: Option<i32>,
}

impl Notification {
    /// One that the server has sent for the subscription to `topic`.
    pub fn new(topic: Topic, channel: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self(Arc::new(Parts {
            topic,
            channel: channel.into(),
            payload: payload.into(),
            sender: None,
        }))
    }

    /// With the server's id of the session that has published it.
    #[must_use]
    pub fn with_sender(mut self, session: i32) -> Self {
        Arc::make_mut(&mut self.0).sender = Some(session);
        self
    }

    /// The server's id of the session that has published it, where the server tells that.
    pub fn sender(&self) -> Option<i32> {
        self.0.sender
    }

    /// The subscription that it has come for.
    pub fn topic(&self) -> &Topic {
        &self.0.topic
    }

    /// Where it was published.
    pub fn channel(&self) -> &str {
        &self.0.channel
    }

    /// What was published.
    pub fn payload(&self) -> &[u8] {
        &self.0.payload
    }

    /// The payload, with U+FFFD for what is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.payload())
    }
}
