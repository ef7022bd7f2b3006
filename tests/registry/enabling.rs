//! The steps of enabling and disabling.

use std::time::Duration;

use tokio::time::timeout;
use tollgate::ErrorKind;
use tollgate::registry::{Definition, Registry, State};
use tollgate_test_support::eventually;

use crate::place::*;
use crate::witness::Witness;

async fn start(place: &Place, witness: &Witness) -> Registry {
    place
        .builder()
        .adapter(witness.clone())
        .start()
        .await
        .unwrap()
}

async fn with_one(definition: Definition) -> (Place, Witness, Registry) {
    let (place, witness) = (Place::new(), Witness::default());
    let registry = start(&place, &witness).await;
    registry.register("w", definition).await.unwrap();
    (place, witness, registry)
}

fn plain() -> Definition {
    Definition::new("witness:a")
}

#[tokio::test]
async fn a_resource_is_disabled_until_it_has_gone_through_the_steps_in_order() {
    let (_place, witness, registry) = with_one(plain().set("min", 2)).await;
    refused(
        registry.broker().ping("w").await,
        "w: the resource is disabled",
    );
    assert_eq!(
        (witness.take().len(), registry.list()[0].operations.len()),
        (0, 0)
    );

    registry.enable("w").await.unwrap();
    assert_eq!(
        witness.take(),
        ["enable w #1", "connect", "connect", "started"]
    );
    assert_eq!(shown(&registry, "w")["transaction_level"], "none");
    assert_eq!(shown(&registry, "w")["operations"][0], "lease");
    registry.enable("w").await.unwrap();
    registry.disable("w").await.unwrap();
    assert_eq!(witness.take(), ["disconnect", "disconnect", "disable"]);

    // The factory is the same one, until the params change.
    registry
        .change("w", Definition::default().set("pooled", false))
        .await
        .unwrap();
    registry.enable("w").await.unwrap();
    assert_eq!(
        witness.take(),
        ["enable w #2", "connect", "disconnect", "started"]
    );
    registry.disable("w").await.unwrap();
    registry
        .change("w", Definition::new("witness:b").set("enabled", true))
        .await
        .unwrap();
    assert_eq!(witness.take()[1], "enable w #1");
    registry.shutdown(SECONDS).await.unwrap();
    assert_eq!(witness.take(), ["disable"]);
}

#[tokio::test]
async fn a_connect_that_outlasts_the_wait_timeout_still_enables_and_checks() {
    let hasty = Definition::new("witness:far").set("wait_timeout", "1ms");
    let (_place, witness, registry) = with_one(hasty.set("pooled", false)).await;
    registry.enable("w").await.unwrap();
    registry.broker().check("w").await.unwrap();
    let connects = witness.take().into_iter().filter(|call| call == "connect");
    assert_eq!(connects.count(), 2);
}

#[tokio::test]
async fn a_failure_names_its_step_and_undoes_the_earlier_ones() {
    for (call, step, calls) in [
        (
            "enable",
            "the adapter's enable callback",
            &["enable w #1"][..],
        ),
        (
            "connect",
            "filling the pool",
            &["enable w #1", "connect", "disable"],
        ),
        (
            "started",
            "the adapter's started callback",
            &["enable w #1", "connect", "started", "disconnect", "disable"],
        ),
    ] {
        let (_place, witness, registry) = with_one(plain()).await;
        witness.fail(call);
        let error = refused(
            registry.enable("w").await,
            &format!("this step failed: {step}"),
        );
        assert!(error.to_string().contains("told to fail"), "{error}");
        assert_eq!(witness.take(), calls);
        assert_eq!(registry.list()[0].state, State::Disabled);
        refused(registry.broker().ping("w").await, "is disabled");

        refused(
            registry.register("x", plain().set("enabled", true)).await,
            step,
        );
        assert!(registry.get("x").is_none());
        witness.fail("");
        registry.enable("w").await.unwrap();
        registry.broker().ping("w").await.unwrap();
    }
}

#[tokio::test]
async fn disabling_serves_the_waiters_and_waits_for_the_leases() {
    let (_place, witness, registry) = with_one(plain().set("max", 1).set("enabled", true)).await;
    let pool = registry.broker().pool::<Witness>("w").await.unwrap();
    let (held, second) = (pool.lease().await.unwrap(), pool.clone());
    let waiter = tokio::spawn(async move { second.lease().await.map(drop) });
    eventually("a waiter", async || pool.stats().waiting == 1).await;
    witness.take();

    // Dropping the future does not stop the change.
    timeout(Duration::from_millis(50), registry.disable("w"))
        .await
        .unwrap_err();
    eventually("the refusal", async || !pool.health().is_healthy()).await;
    refused(pool.lease().await, "has been disabled");
    assert_eq!(witness.take().len(), 0);
    drop(held);
    waiter.await.unwrap().unwrap();
    registry.enable("w").await.unwrap();
    assert_eq!(
        witness.take()[..3],
        ["disconnect", "disable", "enable w #2"]
    );
    drop(pool.lease().await.unwrap());
}

#[tokio::test]
async fn at_the_start_an_unreachable_resource_is_tried_again_and_holds_nothing_up() {
    let (place, witness, registry) = with_one(plain().set("enabled", true)).await;
    let mute = "[resources.a_mute]\nurl = 'witness:mute'\nenabled = true\nconnect_timeout = '1h'";
    registry.import(mute).await.unwrap();
    add_word(&registry, "z", "fine").await;
    registry.shutdown(SECONDS).await.unwrap();

    witness.fail("connect");
    let registry = start(&place, &witness).await;
    let states = || Vec::from_iter(registry.list().iter().map(|one| one.state));
    eventually("a cause", async || {
        registry.get("w").unwrap().cause.is_some()
    })
    .await;
    registry.register("new", plain()).await.unwrap();
    eventually("z", async || registry.broker().ping("z").await.is_ok()).await;
    assert_eq!(
        states(),
        [
            State::Starting,
            State::Disabled,
            State::Starting,
            State::Enabled
        ]
    );
    let error = refused(registry.broker().ping("w").await, "told to fail");
    assert_eq!(error.kind(), ErrorKind::Connection);

    witness.fail("");
    eventually("its start", async || states()[2] == State::Enabled).await;
    timeout(SECONDS, registry.delete("a_mute"))
        .await
        .unwrap()
        .unwrap();
    registry.broker().ping("w").await.unwrap();
}

#[tokio::test]
async fn a_change_is_proven_first_and_a_new_size_keeps_the_connections() {
    let (_place, witness, registry) =
        with_one(plain().set("enabled", true).set("password", "old")).await;
    witness.take();
    registry
        .change("w", Definition::default().set("max", 3))
        .await
        .unwrap();
    assert_eq!(registry.broker().stats().pool("w").unwrap().max, 3);
    assert_eq!(witness.take().len(), 0);

    witness.fail("connect new");
    let change = Definition::default().set("password", "new").unset("max");
    refused(
        registry.change("w", change.clone()).await,
        "were not applied",
    );
    assert_eq!(shown(&registry, "w")["max"], 3);
    witness.fail("");
    registry.change("w", change).await.unwrap();
    assert_eq!(registry.broker().stats().pool("w").unwrap().max, 10);

    witness.take();
    registry.test("w").await.unwrap();
    assert!(witness.take().contains(&"connect new".to_owned()));
}
