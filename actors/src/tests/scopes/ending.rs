//! Commits, rollbacks and failures.

use tokio::time::timeout;

use super::store::Fault;
use super::*;
use crate::Outcome::{Committed, RolledBack, Unknown};
use crate::tests::rig::{MINUTE, SECOND, timed};
use crate::{ErrorKind, OnFailure, Scope};

/// Has taken job 1, and put it into `b` and then `a`.
async fn moving(mut scope: Scope) -> Scope {
    let job = scope.get("jobs", "next").await.unwrap();
    scope
        .put("b", Request::new("item").body(job))
        .await
        .unwrap();
    scope.put("a", rows([1])).await.unwrap();
    scope
}

fn state(world: &World) -> [Vec<i64>; 3] {
    ["jobs", "a", "b"].map(|host| world.items(host))
}

const UNTOUCHED: [&[i64]; 3] = [&[1, 2, 3], &[], &[]];

#[tokio::test(start_paused = true)]
async fn the_destinations_commit_in_reverse_order_of_use_and_then_the_source_is_acknowledged() {
    let (world, broker) = start().await;
    let scope = moving(broker.scope()).await;
    assert_eq!(world.items("a"), NONE);
    scope.commit().await.unwrap();
    assert_eq!(state(&world), [&[2, 3][..], &[1], &[1]]);
    let calls = world.calls(&["commit", "jobs acknowledge", "reset", "rollback"]);
    assert_eq!(calls, ["a commit", "b commit", "jobs acknowledge"]);
    assert_all_returned(&broker).await;
}

#[tokio::test(start_paused = true)]
async fn a_table_that_rows_were_taken_from_commits_last_even_if_it_was_used_last() {
    let (world, broker) = start().await;
    world.add("b", [5]);
    let mut scope = broker.scope();
    scope.put("a", rows([0])).await.unwrap();
    let taken = scope.get("b", "take").await.unwrap();
    scope.put("b", rows([9])).await.unwrap();
    scope
        .put("a", Request::new("item").body(taken))
        .await
        .unwrap();
    scope.commit().await.unwrap();
    assert_eq!(world.calls(&["commit"]), ["a commit", "b commit"]);
}

#[tokio::test(start_paused = true)]
async fn rollback_drop_and_panic_undo_the_writes_and_give_the_reads_back() {
    let (world, broker) = start().await;
    moving(broker.scope()).await.rollback().await.unwrap();
    assert_eq!(state(&world), UNTOUCHED);
    assert_eq!(world.calls(&["reset"]).len(), 0);

    drop(moving(broker.scope()).await);
    assert_all_returned(&broker).await;
    assert_eq!(state(&world), UNTOUCHED);

    let scope = moving(broker.scope()).await;
    let panicked = tokio::spawn(async move {
        let _held = scope;
        std::panic::resume_unwind(Box::new("scripted"))
    });
    assert!(panicked.await.is_err());
    assert_all_returned(&broker).await;
    assert_eq!(state(&world), UNTOUCHED);
    assert_eq!(world.books().connects, 3);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_rolls_back_at_once_and_the_commit_says_so() {
    let (world, broker) = start().await;
    let mut scope = moving(broker.scope()).await;
    world.fault("a put", Fault::Hang);
    assert!(timeout(SECOND, scope.put("a", rows([7]))).await.is_err());
    assert_all_returned(&broker).await;
    let error = scope.commit().await.unwrap_err();
    assert!(error.to_string().contains("was cancelled"), "{error}");
    assert_eq!(state(&world), UNTOUCHED);
}

#[tokio::test(start_paused = true)]
async fn a_put_that_is_dropped_before_its_first_poll_keeps_the_read_from_being_acknowledged() {
    let (world, broker) = start().await;
    let mut scope = broker.scope();
    let job = scope.get("jobs", "next").await.unwrap();
    drop(scope.put("a", Request::new("item").body(job)));
    let error = scope.commit().await.unwrap_err();
    assert!(error.to_string().contains("was cancelled"), "{error}");
    assert_all_returned(&broker).await;
    assert_eq!(state(&world), UNTOUCHED);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_lets_an_open_scope_commit_and_refuses_it_another_resource() {
    for needs_more in [false, true] {
        let (world, broker) = start().await;
        let mut scope = moving(broker.scope()).await;
        let work = async {
            settle().await;
            if needs_more {
                scope.put("plain", rows([1])).await?;
            }
            scope.commit().await
        };
        let (stopped, outcome) = tokio::join!(broker.shutdown(MINUTE), work);
        stopped.unwrap();
        let expected = match needs_more {
            true => (Err(ErrorKind::Stopped), UNTOUCHED),
            false => (Ok(()), [&[2, 3][..], &[1], &[1]]),
        };
        assert_eq!(outcome.map_err(|error| error.kind()), expected.0);
        assert_eq!(state(&world), expected.1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_ignored_makes_the_commit_report_a_rollback() {
    for (target, id) in [("a", -1), ("nowhere", 1)] {
        let (world, broker) = start().await;
        let mut scope = moving(broker.scope()).await;
        scope.put(target, rows([id])).await.unwrap_err();
        assert_eq!(state(&world), UNTOUCHED);
        assert_all_returned(&broker).await;

        scope.put("a", rows([2])).await.unwrap_err();
        let error = scope.commit().await.unwrap_err();
        assert!(error.to_string().contains("was rolled back"), "{error}");
        let all = [("jobs", RolledBack), ("b", RolledBack), ("a", RolledBack)];
        assert_eq!(
            (outcomes(&error), error.is_retry_safe()),
            (all.into(), true)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_partial_commit_says_what_became_of_each_resource() {
    for (fault, kind, of_b, in_b) in [
        (Fault::Refuse, ErrorKind::Request, RolledBack, &[][..]),
        (Fault::CutBefore, ErrorKind::Connection, RolledBack, &[]),
        (Fault::CutAfter, ErrorKind::OutcomeUnknown, Unknown, &[1]),
        (Fault::Hang, ErrorKind::OutcomeUnknown, Unknown, &[]),
    ] {
        let (world, broker) = start().await;
        let scope = moving(broker.scope()).await;
        world.fault("b commit", fault);
        let (outcome, took) = timed(scope.commit()).await;
        let error = outcome.unwrap_err();
        assert!(took <= MINUTE);
        let expected = [("jobs", RolledBack), ("b", of_b), ("a", Committed)];
        assert_eq!((error.kind(), outcomes(&error)), (kind, expected.into()));
        assert!(!error.is_retry_safe());
        let lines = format!("\n  jobs: rolled back\n  b: {of_b}\n  a: committed");
        assert!(error.to_string().ends_with(&lines), "{error}");
        assert_all_returned(&broker).await;
        assert_eq!(state(&world), [&[1, 2, 3], &[1][..], in_b]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_commit_that_is_refused_leaves_nothing_and_may_be_retried() {
    let (world, broker) = start().await;
    let scope = moving(broker.scope()).await;
    world.fault("a commit", Fault::Refuse);
    assert!(scope.commit().await.unwrap_err().is_retry_safe());
    assert_eq!(state(&world), UNTOUCHED);
}

#[tokio::test(start_paused = true)]
async fn a_lost_acknowledgement_leaves_the_writes_and_repeats_the_read() {
    let (world, broker) = start().await;
    let scope = moving(broker.scope()).await;
    world.fault("jobs acknowledge", Fault::CutBefore);
    let error = scope.commit().await.unwrap_err();
    let expected = [("jobs", RolledBack), ("b", Committed), ("a", Committed)];
    assert_eq!(outcomes(&error), expected);
    assert_all_returned(&broker).await;
    assert_eq!(state(&world), [&[1, 2, 3][..], &[1], &[1]]);
}

#[tokio::test(start_paused = true)]
async fn keeping_commits_what_succeeded_without_any_of_the_failed_put_and_goes_on() {
    let (world, broker) = start().await;
    let mut scope = moving(broker.scope().on_failure(OnFailure::Keep)).await;
    let error = scope.put("a", rows([7, -1])).await.unwrap_err();
    let expected = [("jobs", RolledBack), ("b", Committed), ("a", Committed)];
    assert_eq!(outcomes(&error), expected);
    assert_eq!(state(&world), [&[1, 2, 3][..], &[1], &[1]]);

    scope.put("a", rows([8, -1])).await.unwrap_err();
    scope.put("a", rows([9])).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(world.items("a"), [1, 9]);
    assert_eq!(world.books().connects, 3);
}

#[tokio::test(start_paused = true)]
async fn keeping_ends_the_scope_when_a_put_that_succeeded_is_lost() {
    let (world, broker) = start().await;
    let mut scope = moving(broker.scope().on_failure(OnFailure::Keep)).await;
    world.fault("a put", Fault::CutBefore);
    scope.put("a", rows([7])).await.unwrap_err();
    let error = scope.commit().await.unwrap_err();
    let expected = [("jobs", RolledBack), ("b", Committed), ("a", RolledBack)];
    assert_eq!(outcomes(&error), expected);
    assert_eq!(state(&world), [&[1, 2, 3][..], &[], &[1]]);
}

#[tokio::test(start_paused = true)]
async fn keeping_undoes_nothing_for_a_request_that_was_never_sent() {
    let (world, broker) = start().await;
    let mut scope = broker.scope().on_failure(OnFailure::Keep);
    scope.put("a", rows([1])).await.unwrap();
    scope.put("a", rows([2])).await.unwrap();
    scope.get("a", rows([3])).await.unwrap_err();
    assert_eq!(world.items("a"), [1, 2]);
}
