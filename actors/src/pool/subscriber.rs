//! One subscriber's end of a pool's subscriptions.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use futures_util::{Stream, StreamExt};
use tokio::task::coop;

use super::subscriptions::Membership;
use crate::sync::lock;
use crate::{Error, Notice, Result, Topic};

/// How far a subscriber may fall behind, in messages and in their bytes.
const MOST_MESSAGES: usize = 16_384;
const MOST_BYTES: usize = 16 << 20;

/// The notices on some topics, in the server's order, from [`Broker::subscribe`](crate::Broker::subscribe).
/// It keeps the broker running, and dropping it unsubscribes.
///
/// One that falls 16,384 messages or 16 MiB behind gets [`Notice::Missed`] in their place.
pub struct Subscriber {
    pub(super) inbox: Arc<Inbox>,
    pub(super) membership: Membership,
    /// They keep the pool and the broker running.
    pub(super) _handles: Box<dyn Send + Sync>,
}

#[derive(Default)]
pub(super) struct Inbox(Mutex<Unread>);

#[derive(Default)]
struct Unread {
    notices: VecDeque<Notice>,
    bytes: usize,
    /// `Some(None)` once the subscriber has been given the cause.
    end: Option<Option<Error>>,
    waker: Option<Waker>,
}

fn size(notice: &Notice) -> usize {
    match notice {
        Notice::Message(message) => message.payload().len(),
        Notice::Missed => 0,
    }
}

impl Inbox {
    pub(super) fn push(&self, notice: Notice) {
        self.change(|unread| {
            if unread.notices.len() >= MOST_MESSAGES || unread.bytes >= MOST_BYTES {
                (unread.notices, unread.bytes) = ([Notice::Missed].into(), 0);
            }
            if !matches!(
                (&notice, unread.notices.back()),
                (Notice::Missed, Some(Notice::Missed))
            ) {
                unread.bytes += size(&notice);
                unread.notices.push_back(notice);
            }
        });
    }

    pub(super) fn end(&self, cause: Error) {
        self.change(|unread| unread.end = unread.end.take().or(Some(Some(cause))));
    }

    fn change(&self, change: impl FnOnce(&mut Unread)) {
        let waker = {
            let mut unread = lock(&self.0);
            change(&mut unread);
            unread.waker.take()
        };
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Subscriber {
    /// The next notice. An outage ends nothing. An error says that the resource or the broker is
    /// gone, or that the server now refuses a topic, and `None` follows it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no notice.
    pub async fn next(&mut self) -> Option<Result<Notice>> {
        StreamExt::next(self).await
    }

    /// Replaces its topics, and returns once the server has confirmed the new ones. Nothing is missed
    /// on those that stay. A failure ends the subscription.
    pub async fn set_topics<T: Into<Topic>>(
        &mut self,
        topics: impl IntoIterator<Item = T>,
    ) -> Result<()> {
        let topics = topics.into_iter().map(Into::into).collect();
        self.membership.change(topics).await
    }
}

impl Stream for Subscriber {
    type Item = Result<Notice>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let charge = ready!(coop::poll_proceed(cx));
        let unread = &mut *lock(&self.inbox.0);
        if let Some(notice) = unread.notices.pop_front() {
            unread.bytes -= size(&notice);
            charge.made_progress();
            return Poll::Ready(Some(Ok(notice)));
        }
        if let Some(cause) = &mut unread.end {
            return Poll::Ready(cause.take().map(Err));
        }
        unread.notices.shrink_to(128);
        unread.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

partial_debug!(Subscriber);
