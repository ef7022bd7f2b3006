//! Links that fail.

use std::time::Duration;

use tollgate::{ErrorKind, Outcome, Resource};
use tollgate_test_support::{Relay, eventually};

use crate::Site;
use crate::files::{Rig, broker, column, fails, noise, piped, put};

async fn relayed(adjust: impl FnOnce(Resource) -> Resource) -> (Rig, Relay) {
    let site = Site::start().await;
    let relay = Relay::start(site.server.port()).await;
    let resource = Resource::new(site.server.url(relay.port())).max(1);
    let broker = broker(adjust(resource)).await.unwrap();
    (Rig { broker, site }, relay)
}

#[tokio::test]
async fn a_ping_fails_on_a_link_that_swallows_and_a_new_one_takes_over() {
    let (rig, relay) = relayed(|resource| {
        let resource = resource.ping_timeout(Duration::from_secs(2));
        resource.ping_after(Duration::from_secs(600))
    })
    .await;
    rig.put("a", "data").await.unwrap();
    relay.swallow();
    let error = rig.broker.ping("files").await.unwrap_err();
    assert!(error.to_string().contains("within 2s"), "{error}");
    assert_eq!(rig.get("a").await.unwrap(), b"data");
    assert_eq!(relay.accepted(), 2);
}

#[tokio::test]
async fn a_put_after_the_server_closed_an_idle_link_succeeds_on_a_new_one() {
    let (rig, relay) = relayed(|resource| resource).await;
    rig.put("a", "first").await.unwrap();
    relay.cut();
    rig.put("a", "second").await.unwrap();
    assert_eq!(rig.read("a"), "second");
    assert_eq!(relay.accepted(), 2);
}

#[tokio::test]
async fn a_link_cut_during_a_get_is_an_error_and_not_a_short_file() {
    let (rig, relay) = relayed(|resource| resource).await;
    rig.write("large", noise(8 << 20));
    let reply = rig.broker.get("files", "large").await.unwrap();
    relay.cut();
    let words = "cannot read `large`: the connection to the server was lost";
    fails(reply.bytes().await, ErrorKind::Connection, words);
}

#[tokio::test]
async fn a_link_cut_during_a_put_keeps_the_old_file_and_hides_the_rest() {
    let (rig, relay) = relayed(|resource| resource).await;
    rig.write("a", "old");
    let (sender, body) = piped();
    sender.send(Ok(noise(1 << 20))).unwrap();
    let cutter = async {
        rig.until_a_temporary_file_has_bytes().await;
        relay.cut();
        sender.send(Ok(noise(8 << 20))).unwrap();
    };
    let (outcome, ()) = tokio::join!(rig.put("a", body), cutter);
    fails(outcome, ErrorKind::Connection, "cannot write `a`");
    assert_eq!(rig.read("a"), "old");
    assert_eq!(column(&rig.list(".").await, "name"), ["a"]);
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_has_an_unknown_outcome() {
    let (rig, relay) = relayed(|resource| resource).await;
    let mut scope = rig.broker.scope();
    scope.put("files", put("a", "data")).await.unwrap();
    // The rename is encrypted, so the relay cannot watch for it.
    relay.delay(Duration::from_secs(2));
    let cutter = async {
        eventually("it is renamed", async || rig.path("a").exists()).await;
        relay.cut();
    };
    let (outcome, ()) = tokio::join!(scope.commit(), cutter);
    let words = "the attempt to write `a` may or may not have worked";
    let error = fails(outcome, ErrorKind::OutcomeUnknown, words);
    assert_eq!(error.outcomes(), [("files".into(), Outcome::Unknown)]);
    assert_eq!(rig.read("a"), "data");
}

#[tokio::test]
async fn a_connect_that_is_given_up_leaves_no_socket_behind() {
    let site = Site::start().await;
    let relay = Relay::start(site.server.port()).await;
    // The greetings are exchanged, and then the server seems to hang.
    relay.hold_after("curve25519");
    let resource = Resource::new(site.server.url(relay.port())).max(1);
    let resource = resource.connect_timeout(Duration::from_secs(3));
    let broker = broker(resource).await.unwrap();
    broker.ping("files").await.unwrap();
    assert!(relay.accepted() > 1);
    eventually("only the last is open", async || relay.open() == 1).await;
}

#[tokio::test]
async fn a_shutdown_removes_the_temporary_files_of_a_dropped_scope() {
    let (rig, relay) = relayed(|resource| resource.pooled(false)).await;
    let mut scope = rig.broker.scope();
    scope.put("files", put("a", "data")).await.unwrap();
    drop(scope);
    rig.broker.shutdown(Duration::from_secs(30)).await.unwrap();
    assert_eq!(rig.files(), [""; 0]);
    eventually("the link is closed", async || relay.open() == 0).await;
    assert!(rig.site.server.log().contains("Received disconnect"));
}
