//! Scopes, over the queue `jobs`, the tables `a` and `b`, and `plain`, which has no transactions.

mod bursts;
mod ending;
mod model;
mod reporting;
pub(super) mod store;
mod taking;
mod using;

use self::store::{Store, World};
use super::rig::settle;
use crate::{Broker, BrokerBuilder, Error, Item, Outcome, Record, Request, Resource, Settings};

const NONE: [i64; 0] = [];

/// Every pool has one connection, and `jobs` holds 1, 2 and 3.
pub(super) async fn start() -> (World, Broker) {
    start_with(|builder| builder.defaults(Settings::new().max(1))).await
}

async fn start_with(change: impl FnOnce(BrokerBuilder) -> BrokerBuilder) -> (World, Broker) {
    let world = World::default();
    world.add("jobs", 1..=3);
    let builder = Broker::builder()
        .adapter(Store::<true>(world.clone()))
        .adapter(Store::<false>(world.clone()))
        .resource("jobs", Resource::new("queue://jobs"));
    let builder = ["a", "b", "plain"].iter().fold(builder, |builder, name| {
        builder.resource(*name, Resource::new(format!("table://{name}")))
    });
    (world, change(builder).start().await.unwrap())
}

fn rows(ids: impl IntoIterator<Item = i64>) -> Request {
    let records = ids.into_iter().map(|id| Record::new().with("id", id));
    Request::new("item").body(records.collect::<Vec<_>>())
}

fn ids(items: &[Item]) -> Vec<i64> {
    let id = |item: &Item| item.clone().into_record().unwrap().values()[0].as_i64();
    items.iter().filter_map(id).collect()
}

fn outcomes(error: &Error) -> Vec<(&str, Outcome)> {
    let outcomes = error.outcomes().iter();
    outcomes
        .map(|(name, outcome)| (&**name, *outcome))
        .collect()
}

/// Lets resets finish, and checks that no connection is still out.
pub(super) async fn assert_all_returned(broker: &Broker) {
    settle().await;
    for pool in broker.stats().types.iter().flat_map(|one| &one.pools) {
        assert_eq!(pool.leased, 0, "{}", pool.name);
    }
}
