//! Resources that a resolver supplies.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::fake::Fake;
use super::rig::*;
use crate::{Broker, ErrorKind, Resource, Settings};

/// A broker whose resolver takes 100 ms, and the names that it was asked for.
async fn start(server: &Fake) -> (Broker, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let notes = asked.clone();
    let builder = builder(server).resolver(move |name| {
        notes.lock().unwrap().push(name.clone());
        async move {
            sleep(100 * MS).await;
            match &*name {
                "stranger" => Ok(None),
                "failing" => Err("the directory is down".into()),
                "hanging" => std::future::pending().await,
                "panicking" => panic!("in the resolver"),
                "wrong" => Ok(Some(db().max(0))),
                _ => Ok(Some(Resource::new(format!("fake://{name}")).max(1))),
            }
        }
    });
    let builder = builder
        .defaults(Settings::new().idle_timeout(MINUTE))
        .max_resolved_pools(2);
    (
        builder.resource("fixed", db()).start().await.unwrap(),
        asked,
    )
}

#[tokio::test(start_paused = true)]
async fn an_unknown_name_is_resolved_once_for_all_who_ask_meanwhile() {
    let server = Fake::default();
    let (broker, asked) = start(&server).await;
    assert!(
        timeout(10 * MS, broker.get("acme", "cancelled"))
            .await
            .is_err()
    );
    for turn in ["first", "second"] {
        broker.send_put("acme", turn, drop).unwrap();
    }
    let (replies, took) = timed(join_all((0..20).map(|_| broker.get("acme", "read")))).await;
    assert!(replies.iter().all(Result::is_ok) && took == 90 * MS);
    broker.get("fixed", "read").await.unwrap();
    assert_eq!(*asked.lock().unwrap(), ["acme"]);
    assert_eq!(server.books().statements[..2], ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_resolved_resource_goes_away_when_unused_or_displaced_or_removed() {
    let server = Fake::default();
    let (broker, asked) = start(&server).await;
    let names = || Vec::from_iter(broker.stats().pools().map(|pool| pool.name.clone()));
    for tenant in ["a", "b", "c", "b"] {
        broker.get(tenant, "read").await.unwrap();
        sleep(SECOND).await;
    }
    assert_eq!(names(), ["fixed", "b", "c"]);
    broker.remove("b").await.unwrap();
    broker.get("b", "read").await.unwrap();
    sleep(2 * MINUTE).await;
    assert_eq!((names(), server.open()), (vec!["fixed".to_owned()], vec![]));
    assert_eq!(*asked.lock().unwrap(), ["a", "b", "c", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_resolver_that_fails_is_explained_and_delays_nobody_else() {
    let (broker, _) = start(&Fake::default()).await;
    for (name, kind, message) in [
        (
            "stranger",
            ErrorKind::UnknownTarget,
            "no resource is named `stranger`",
        ),
        (
            "failing",
            ErrorKind::Connection,
            "failing: the resolver failed: the directory is down",
        ),
        (
            "hanging",
            ErrorKind::Connection,
            "hanging: the resolver did not finish within 10s",
        ),
        (
            "panicking",
            ErrorKind::Internal,
            "panicking: the resolver panicked: in the resolver",
        ),
        (
            "wrong",
            ErrorKind::Settings,
            "wrong: `max` is 0; it must be 1 to 1000000",
        ),
    ] {
        let (outcome, other) =
            tokio::join!(broker.ready(name), timed(broker.ready("fake://other")));
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (kind, message));
        assert!(other.0.is_ok() && other.1.is_zero());
    }
}
