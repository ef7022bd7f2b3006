//! What a flow's failure store holds.

use std::collections::VecDeque;

use tokio::time::sleep_until;

use super::batch::Batch;
use super::failure::origin_and_reason;
use super::plan::Plan;
use super::source::{self, Purpose, Remaining};
use super::{Failed, Flow, about};
use crate::{Broker, Result};

/// So many entries are read, and the last so many of them kept.
const MOST_COUNTED: usize = 10_000;
const MOST_LISTED: usize = 100;

#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) count: usize,
    /// Whether the store has more than were counted.
    pub(crate) has_more: bool,
    pub(crate) last: VecDeque<Failed>,
}

impl Flow {
    /// The entries that a replay would read. It changes nothing.
    pub(crate) async fn stored_failures(&self, broker: &Broker) -> Result<Listing> {
        let flow = Self {
            is_replay: true,
            lists_failures: true,
            batch_bytes: 32 << 20,
            ..self.clone()
        };
        list(&flow, broker)
            .await
            .map_err(|error| about(&self.name, error))
    }
}

async fn list(flow: &Flow, broker: &Broker) -> Result<Listing> {
    let plan = Plan::new(flow, broker).await?;
    broker.ready(&plan.from.resource).await?;
    let mut source = source::open(flow, &plan, broker, Purpose::Preview).await?;
    let (mut listing, mut batch) = (
        Listing::default(),
        Batch::new(flow, &plan, MOST_COUNTED + 1),
    );
    loop {
        let remaining = source.fetch(&mut batch).await?;
        listing.has_more = batch.is_full() || listing.count + batch.len() > MOST_COUNTED;
        match remaining {
            _ if listing.has_more => break,
            Remaining::More => {}
            Remaining::NotBefore(at) => sleep_until(at).await,
            Remaining::Empty => break,
            Remaining::Closed => {
                listing.add(&batch);
                batch.clear();
                super::worker::pass_over(&mut *source).await?;
            }
        }
    }
    listing.add(&batch);
    source.give_back().await;
    Ok(listing)
}

impl Listing {
    fn add(&mut self, batch: &Batch<'_>) {
        let entries = batch
            .parcels
            .iter()
            .filter_map(|parcel| parcel.record())
            .map(origin_and_reason);
        let unreadable = batch
            .failures
            .iter()
            .map(|one| (one.parcel.origin(), one.reason.clone()));
        for (origin, reason) in entries.chain(unreadable).take(MOST_COUNTED - self.count) {
            self.count += 1;
            if self.last.len() == MOST_LISTED {
                self.last.pop_front();
            }
            self.last.push_back(Failed {
                origin,
                reason,
                is_kept: false,
            });
        }
    }
}
