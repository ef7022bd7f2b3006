//! The channels that a client listens on through its pool's one listening connection.

use std::collections::{BTreeSet, VecDeque};
use std::task::{Context, Poll};

use bytes::BytesMut;
use futures_util::StreamExt;

use super::message::Refusal;
use crate::postgres::Postgres;
use crate::postgres::relay::{WINDOW, put, split_name};
use crate::{Notice, Pool, Result, Subscriber};

pub(super) struct Channels {
    pub(super) names: BTreeSet<String>,
    subscriber: Subscriber,
    /// The bodies of the client's own notifications, which it has had from the connection that sent them.
    own: VecDeque<Vec<u8>>,
    /// How often the resource had been changed when the subscription last began.
    changes: u64,
}

fn changes(pool: &Pool<Postgres>) -> u64 {
    pool.stats().updates.get("ok").copied().unwrap_or(0)
}

impl Channels {
    /// Returns once nothing on `names` will be missed.
    pub(super) async fn set(
        this: &mut Option<Box<Self>>,
        pool: &Pool<Postgres>,
        names: BTreeSet<String>,
    ) -> Result<()> {
        match this {
            _ if names.is_empty() => *this = None,
            Some(this) if this.names == names => {}
            Some(this) => {
                this.subscriber.set_topics(&names).await?;
                this.own.retain(|body| names.contains(&*channel(body)));
                this.names = names;
            }
            None => {
                *this = Some(Box::new(Self {
                    subscriber: pool.subscribe(&names).await?,
                    names,
                    own: VecDeque::new(),
                    changes: changes(pool),
                }));
            }
        }
        Ok(())
    }

    /// Whether the client is to get a notification that has come on the connection of this `process`.
    /// Its own must precede the end of its request. Any other comes through the subscription.
    pub(super) fn passes(&mut self, body: &[u8], process: i32) -> bool {
        let (is_known, is_own) = (
            self.names.contains(&*channel(body)),
            body.starts_with(&process.to_be_bytes()),
        );
        if is_known && is_own {
            self.own.push_back(body.to_vec());
        }
        is_own || !is_known
    }

    /// Writes what has been published, as far as `out` has room.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        pool: &Pool<Postgres>,
        out: &mut BytesMut,
        may_hear: impl Fn() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        while out.len() < WINDOW
            && let Poll::Ready(next) = self.subscriber.poll_next_unpin(cx)
        {
            may_hear()?;
            let Some(Ok(Notice::Message(message))) = next else {
                let gap = Refusal::new(
                    "notifications",
                    "08006",
                    "notifications may have been missed",
                );
                // Only the end of its connection has a driver read the present state again. But a change
                // that an operator has made is to drop no client.
                if std::mem::replace(&mut self.changes, changes(pool)) == self.changes
                    || !matches!(next, Some(Ok(_)))
                {
                    return Err(gap.with_detail(
                        "The listening connection has failed, or this client has fallen behind.",
                    ));
                }
                gap.with_detail("The database's settings have been changed.")
                    .write("WARNING", out);
                self.own.clear();
                continue;
            };
            let sender = message.sender().unwrap_or(0).to_be_bytes();
            let body = [
                &sender,
                message.channel().as_bytes(),
                b"\0",
                message.payload(),
                b"\0",
            ]
            .concat();
            if self.own.pop_front_if(|own| *own == body).is_none()
                && self.names.contains(message.channel())
            {
                put(out, b'A', &[&body]);
            }
        }
        Ok(())
    }
}

/// Of the body of a NotificationResponse.
fn channel(body: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(split_name(body.get(4..).unwrap_or_default()).0)
}
