//! What the server has sent for `LISTEN`, until the pool takes it.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use super::Link;
use crate::adapters::lock;
use crate::{Notice, Notification};

/// With this many waiting, the socket is not read unless a request needs that.
const MOST_WAITING: usize = 1024;

#[derive(Default)]
pub(super) enum Notifications {
    #[default]
    Unwanted,
    /// And the log has said so.
    Dropped,
    Kept(VecDeque<Notification>, Option<Waker>),
}

impl Notifications {
    pub(super) fn add(&mut self, message: &tokio_postgres::Notification) {
        match self {
            Self::Kept(waiting, _) => {
                let channel = message.channel();
                let notification = Notification::new(channel.into(), channel, message.payload());
                waiting.push_back(notification.with_sender(message.process_id()));
                self.wake();
            }
            Self::Unwanted => {
                tollgate_actors::log!(
                    warn,
                    "a lease gets no notifications; use `subscribe` in place of LISTEN"
                );
                *self = Self::Dropped;
            }
            Self::Dropped => {}
        }
    }

    pub(super) fn is_full(&self) -> bool {
        matches!(self, Self::Kept(waiting, _) if waiting.len() >= MOST_WAITING)
    }

    pub(super) fn wake(&mut self) {
        if let Self::Kept(_, waker) = self {
            waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Link {
    pub(crate) fn keep_notifications(&self) {
        let notifications = &mut lock(&self.pump.wire).notifications;
        if !matches!(notifications, Notifications::Kept(..)) {
            *notifications = Notifications::Kept(VecDeque::new(), None);
        }
    }

    /// `None` once the connection has ended.
    pub(crate) fn poll_notice(&self, cx: &mut Context<'_>) -> Poll<Option<Notice>> {
        {
            let notifications = &mut lock(&self.pump.wire).notifications;
            if notifications.is_full() {
                self.pump.waker.wake_by_ref();
            }
            let Notifications::Kept(waiting, waker) = notifications else {
                return Poll::Ready(None);
            };
            if let Some(message) = waiting.pop_front() {
                return Poll::Ready(Some(Notice::Message(message)));
            }
            *waker = Some(cx.waker().clone());
        }
        match self.has_ended() {
            true => Poll::Ready(None),
            false => Poll::Pending,
        }
    }
}
