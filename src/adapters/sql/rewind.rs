//! A put's body that can go back into its request, for another try here or on another connection.

use std::mem;

use futures_util::{FutureExt, StreamExt, stream};

use crate::{Body, Item, Record, Request, Result};

pub(crate) struct Rewindable {
    /// A copy of what has been read; `None` once that is no longer kept.
    read: Option<Vec<Result<Item>>>,
    /// `None` after its end.
    rest: Option<Body>,
}

impl Rewindable {
    pub(crate) fn take(request: &mut Request) -> Self {
        Self {
            read: Some(Vec::new()),
            rest: request.take_body(),
        }
    }

    pub(crate) async fn next(&mut self) -> Option<Result<Item>> {
        let item = self.rest.as_mut()?.next().await;
        match (&item, &mut self.read) {
            (None, _) => self.rest = None,
            (Some(item), Some(read)) => read.push(item.clone()),
            (Some(_), None) => {}
        }
        item
    }

    /// The next record, or `Some(None)` at the end. `None` if it would have to be waited for, or
    /// if what comes is no record.
    pub(crate) fn at_hand(&mut self) -> Option<Option<Record>> {
        let item = self.next().now_or_never()?;
        item.map(|item| item?.into_record()).transpose().ok()
    }

    /// Stops keeping a copy, after which nothing is given back.
    pub(crate) fn forget(&mut self) {
        self.read = None;
    }

    pub(crate) fn give_back(self, request: &mut Request) {
        if let Some(read) = self.read {
            let whole = stream::iter(read).chain(stream::iter(self.rest).flatten());
            *request = mem::replace(request, Request::new("")).body(Body::from_stream(whole));
        }
    }
}
