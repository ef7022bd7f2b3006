//! Links that are cut or fall silent.

use std::time::Duration;

use tollgate::Outcome;

use crate::*;

#[tokio::test]
async fn a_cut_before_the_acknowledgement_brings_the_message_again_and_work_goes_on() {
    let rig = Rig::new().await;
    rig.publish(&["a", "b"]).await;
    let mut scope = rig.broker.scope();
    let job = scope.get("mq", rig.request()).await.unwrap();
    assert_eq!(job.bytes().await.unwrap(), b"a");
    rig.relay.cut();
    rig.until_ready(2).await;
    let error = scope.commit().await.unwrap_err();
    // Which of them depends on whether the driver has seen the cut.
    let outcome = error.outcomes()[0].1;
    assert!(
        matches!(outcome, Outcome::RolledBack | Outcome::Unknown),
        "{error}"
    );

    let again = rig.get(rig.request()).await;
    assert_eq!(bodies(&again), ["a"]);
    assert_eq!(again[0].meta["redelivered"], "true");
    assert_eq!(rig.left().await, ["b"]);
}

#[tokio::test]
async fn outside_a_scope_a_cut_before_the_end_of_the_reply_brings_the_message_again() {
    let rig = Rig::new().await;
    rig.publish(&["a"]).await;
    let mut reply = rig.broker.get("mq", rig.request()).await.unwrap();
    reply.next().await.unwrap().unwrap();
    rig.relay.cut();
    rig.until_ready(1).await;
    // Whether the driver has seen the cut by now decides only if the end reports it.
    let _ = reply.next().await;
    assert_eq!(bodies(&rig.get(rig.request()).await), ["a"]);
}

#[tokio::test]
async fn a_cut_after_the_acknowledgement_is_an_unknown_outcome() {
    let rig = Rig::new().await;
    rig.publish(&["a"]).await;
    let mut scope = rig.broker.scope();
    let job = scope.get("mq", rig.request()).await.unwrap();
    job.bytes().await.unwrap();
    rig.relay.cut_after(ACK);
    let error = scope.commit().await.unwrap_err();
    assert_error(&error, ErrorKind::OutcomeUnknown, "acknowledgement");
    assert_eq!(rig.left().await, [""; 0]);
}

#[tokio::test]
async fn a_cut_before_the_confirm_is_an_unknown_outcome_and_the_put_ran_once() {
    let rig = Rig::new().await;
    rig.relay.cut_after("alone");
    let error = rig.failed_put(rig.request().body("alone")).await;
    assert_error(&error, ErrorKind::OutcomeUnknown, "1 may be");

    let mut scope = rig.broker.scope();
    scope.put("mq", rig.request().body("scoped")).await.unwrap();
    rig.relay.cut_after("scoped");
    let error = scope.commit().await.unwrap_err();
    assert_eq!(error.outcomes(), [("mq".to_owned(), Outcome::Unknown)]);
    assert_eq!(rig.left().await, ["alone", "scoped"]);
}

#[tokio::test]
async fn a_get_whose_answer_is_cut_off_is_repeated_on_a_new_connection() {
    let rig = Rig::new().await;
    rig.publish(&["a"]).await;
    rig.relay.cut_after(&rig.queue);
    let request = rig
        .request()
        .wait_for_first(tollgate_test_support::PATIENCE);
    assert_eq!(bodies(&rig.get(request).await), ["a"]);
    assert_eq!(rig.relay.accepted(), 2);
}

#[tokio::test]
async fn a_cancelled_unroutable_put_does_not_fail_the_next() {
    let rig = Rig::new().await;
    rig.relay.hold_after("missing");
    tokio::select! {
        error = rig.failed_put(Request::new("missing").body("x")) => panic!("{error}"),
        () = rig.relay.marker_seen() => rig.relay.release(),
    }
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn a_silent_connection_fails_its_ping_and_its_socket_is_closed() {
    let rig = Rig::with(|url| {
        let resource = Resource::new(url).ping_after(Duration::ZERO);
        resource.ping_timeout(Duration::from_secs(1))
    })
    .await;
    rig.put(rig.request().body("before")).await;
    rig.relay.swallow();
    rig.put(rig.request().body("after")).await;
    eventually("one is open", async || rig.relay.open() == 1).await;
    assert_eq!(rig.left().await, ["before", "after"]);
}

#[tokio::test]
async fn a_mute_server_costs_one_connect_timeout_and_no_socket() {
    let rig = Rig::with(|url| Resource::new(url).connect_timeout(Duration::from_secs(1))).await;
    rig.relay.mute_next();
    rig.put(rig.request().body("x")).await;
    assert!(rig.relay.accepted() >= 2);
    eventually("one is open", async || rig.relay.open() == 1).await;
}
