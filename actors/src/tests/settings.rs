//! Layers of settings, and those that are refused.

use std::time::Duration;

use super::fake::Fake;
use super::rig::*;
use crate::{BrokerBuilder, ErrorKind, Resource, Settings};

async fn refusal(builder: BrokerBuilder) -> String {
    let error = builder.start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
    error.to_string()
}

#[tokio::test(start_paused = true)]
async fn a_resource_outranks_its_type_which_outranks_the_defaults() {
    let builder = builder(&Fake::default())
        .resource("own", db().max(3))
        .resource(
            "plain",
            Resource::from_params::<Fake>((String::new(), "db".into())),
        )
        .type_defaults("fake", Settings::new().max(5))
        .defaults(Settings::new().min(1).max(7));
    let broker = builder.start().await.unwrap();
    broker.ready("fake://direct").await.unwrap();
    let sizes: Vec<_> = broker
        .stats()
        .pools()
        .map(|pool| (pool.min, pool.max))
        .collect();
    assert_eq!(sizes, [(1, 3), (1, 5), (1, 5)]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_setting_is_refused_with_its_resource_and_cause() {
    for (resource, cause) in [
        (db().max(0), "`max` is 0; it must be 1 to 1000000"),
        (db().min(11), "`min` (11) is above `max` (10)"),
        (
            db().reserved(10),
            "`reserved` (10) must be below `max` (10)",
        ),
        (db().budget("none"), "no budget is named `none`"),
        (
            db().fallback("mysql://db"),
            "fallback 1 is not a `fake` URL",
        ),
        (db().fallback("fake:db"), "fallback 1: cannot parse"),
        (
            Resource::from_params::<Fake>((String::new(), "db".into())).option("flavour", "x"),
            "`flavour` applies to URLs only",
        ),
        (db().max_waiting(0), "`max_waiting` must be at least 1"),
        (
            db().ping_every(Duration::ZERO),
            "`ping_every` must be between 1ms and 10 years",
        ),
        (
            db().wait_timeout(Duration::MAX),
            "`wait_timeout` must be between",
        ),
        (
            db().ping_after(Duration::MAX),
            "`ping_after` must be at most 10 years",
        ),
        (
            db().metrics_label("a\"b"),
            "`metrics_label` must be 1 to 64 of",
        ),
        (
            db().option("flavor", "x"),
            "`flavor` is not a setting of this type; did you mean",
        ),
        (Resource::new("db.internal"), "not a URL"),
        (
            Resource::new("mysql://db"),
            "no adapter takes `mysql:` URLs",
        ),
        (
            Resource::new(format!("fake://{}", "x".repeat(20_000))),
            "the URL is longer than 16 KiB",
        ),
    ] {
        let message = refusal(builder(&Fake::default()).resource("orders", resource)).await;
        assert!(
            message.starts_with(&format!("orders: {cause}")),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_name_is_refused_before_the_adapter_starts() {
    let server = Fake::default();
    let twice = builder(&server).resource("a", db()).resource("a", db());
    assert_eq!(refusal(twice).await, "two resources are named `a`");
    let spaced = builder(&server).resource("a b", db());
    assert!(
        refusal(spaced)
            .await
            .starts_with("the name of resource 1 must be")
    );
    let unknown = builder(&server).type_defaults("fak", Settings::new());
    assert!(
        refusal(unknown)
            .await
            .starts_with("types.fak: no adapter is named `fak`")
    );
    settle().await;
    assert_eq!(server.books().calls, []);
}
