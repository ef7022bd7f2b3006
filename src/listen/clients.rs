//! The clients that have signed in, by the keys with which they cancel.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};

use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Above any process id, so that none given to `pg_cancel_backend` can hit another's session.
const FIRST_ID: i32 = 1 << 23;

/// An id and a secret, as a BackendKeyData has them.
pub(super) type Key = [u8; 8];

/// Requests to cancel. Each one's sender hears that it has been dealt with when this is dropped.
pub(super) type Cancels = Vec<oneshot::Sender<()>>;

pub(super) struct Clients {
    all: Mutex<HashMap<Key, Arc<Mutex<Inbox>>>>,
    is_stopping: AtomicBool,
    count: Gauge,
}

#[derive(Default)]
struct Inbox {
    cancels: Cancels,
    waker: Option<Waker>,
}

/// A client's place, until it is dropped.
pub(super) struct Seat {
    pub(super) key: Key,
    inbox: Arc<Mutex<Inbox>>,
    clients: Arc<Clients>,
}

impl Clients {
    pub(super) fn new(count: Gauge) -> Arc<Self> {
        let (all, is_stopping) = Default::default();
        Arc::new(Self {
            all,
            is_stopping,
            count,
        })
    }

    /// `None` if there are `most` already.
    pub(super) fn join(self: &Arc<Self>, most: usize, secret: [u8; 4]) -> Option<Seat> {
        let mut all = self.all.lock();
        let keys = std::iter::repeat_with(|| {
            let id = fastrand::i32(FIRST_ID..).to_be_bytes();
            std::array::from_fn(|nth| [id, secret][nth / 4][nth % 4])
        });
        let key = keys
            .into_iter()
            .find(|key| !all.contains_key(key))
            .filter(|_| all.len() < most)?;
        let inbox = all.entry(key).or_default().clone();
        self.count.increment(1);
        Some(Seat {
            key,
            inbox,
            clients: self.clone(),
        })
    }

    /// The client's own task asks the server, while it holds the connection. So no cancel can outlive the
    /// lease that it was meant for.
    pub(super) async fn cancel(&self, key: &Key) {
        let (sender, done) = oneshot::channel();
        let Some(inbox) = self.all.lock().get(key).cloned() else {
            return;
        };
        inbox.lock().cancels.push(sender);
        wake(&inbox);
        drop(inbox);
        let _ = done.await;
    }

    pub(super) fn count(&self) -> usize {
        self.all.lock().len()
    }

    /// Has each client leave when it is next between transactions.
    pub(super) fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.all.lock().values().for_each(|inbox| wake(inbox));
    }
}

fn wake(inbox: &Mutex<Inbox>) {
    let waker = inbox.lock().waker.take();
    waker.into_iter().for_each(Waker::wake);
}

impl Seat {
    /// Those that have come. The next, or a stop, wakes `cx`.
    pub(super) fn cancels(&self, cx: &Context<'_>) -> Cancels {
        let inbox = &mut *self.inbox.lock();
        inbox
            .waker
            .get_or_insert_with(|| cx.waker().clone())
            .clone_from(cx.waker());
        std::mem::take(&mut inbox.cancels)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.clients.is_stopping.load(SeqCst)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.clients.all.lock().remove(&self.key);
        self.clients.count.decrement(1);
    }
}
