//! What an error says has become of the work, and whether it may be retried.

use futures_util::FutureExt;

use super::store::{Fault, Table};
use super::*;
use crate::Outcome::{Committed, RolledBack, Unknown};
use crate::{Bursts, ErrorKind, OnFailure, Settle};

#[tokio::test(start_paused = true)]
async fn a_put_whose_reply_is_lost_is_rolled_back_in_a_transaction_and_unknown_outside_one() {
    for (target, kind, outcome) in [
        ("a", ErrorKind::Connection, RolledBack),
        ("plain", ErrorKind::OutcomeUnknown, Unknown),
    ] {
        let (world, broker) = start().await;
        world.fault(&format!("{target} put"), Fault::CutAfter);
        let error = broker.scope().put(target, rows([1])).await.unwrap_err();
        assert_eq!(
            (error.kind(), outcomes(&error)),
            (kind, vec![(target, outcome)])
        );
        assert_eq!(world.calls(&["put"]).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_resource_without_transactions_did_is_not_called_rolled_back() {
    let (world, broker) = start().await;
    let mut scope = broker.scope();
    scope.put("plain", rows([1])).await.unwrap();
    let error = scope.put("a", rows([-1])).await.unwrap_err();
    assert!(!error.is_retry_safe());
    let error = scope.commit().await.unwrap_err();
    assert_eq!(outcomes(&error), [("plain", Committed), ("a", RolledBack)]);
    assert!(!error.is_retry_safe());
    assert_eq!(world.items("plain"), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_was_committed_behind_the_scopes_back_is_not_called_rolled_back() {
    let (_, broker) = start().await;
    for by_failure in [true, false] {
        let mut scope = broker.scope();
        scope.connection::<Table>("a").await.unwrap().in_doubt = true;
        let error = match by_failure {
            true => scope.put("b", rows([-1])).await.unwrap_err(),
            false => scope.rollback().await.unwrap_err(),
        };
        assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
        assert_eq!(outcomes(&error)[0], ("a", Unknown));
    }
}

#[tokio::test(start_paused = true)]
async fn a_doubt_outlasts_a_reply_that_is_given_up_but_not_a_commit() {
    let (_, broker) = start().await;
    let mut scope = broker.scope();
    scope.connection::<Table>("a").await.unwrap().in_doubt = true;
    let _unread = scope.get("a", "2 MiB").await.unwrap();
    let error = scope.rollback().await.unwrap_err();
    assert_eq!(outcomes(&error), [("a", Unknown)]);

    let mut scope = broker.scope().settle(Settle::Burst);
    scope.connection::<Table>("a").await.unwrap().in_doubt = true;
    let mut bursts = Bursts::new("jobs", "next", 1);
    scope.next_burst(&mut bursts).await.unwrap();
    scope.rollback().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_to_a_begin_or_a_rollback_leaves_nothing_unknown() {
    let (world, broker) = start().await;
    world.fault("a begin", Fault::CutAfter);
    world.fault("a begin", Fault::CutAfter);
    let begin = broker.scope().reserve(["a"]).await.unwrap_err();

    let mut scope = broker.scope();
    scope.put("a", rows([1])).await.unwrap();
    world.fault("a rollback", Fault::CutAfter);
    for error in [begin, scope.rollback().await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Connection, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_has_settled_anything_is_not_safe_to_retry() {
    for settle in [Settle::Request, Settle::Burst] {
        let (world, broker) = start().await;
        let mut scope = broker.scope().settle(settle);
        scope.put("a", rows([1])).await.unwrap();
        let mut bursts = Bursts::new("b", "read", 1);
        scope.next_burst(&mut bursts).await.unwrap();
        let failure = scope.put("a", rows([-1])).await.unwrap_err();
        let commit = scope.commit().await.unwrap_err();
        assert!(!failure.is_retry_safe() && !commit.is_retry_safe());
        assert!(commit.to_string().contains("the scope ended"), "{commit}");
        assert_eq!(world.items("a"), [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn while_keeping_a_request_may_be_retried_but_not_the_scope() {
    let (world, broker) = start().await;
    let mut scope = broker.scope().on_failure(OnFailure::Keep);
    scope.put("a", rows([1])).await.unwrap();
    let error = scope.put("a", rows([-1])).await.unwrap_err();
    assert!(error.is_retry_safe());

    world.fault("b end of get", Fault::Refuse);
    let _unread = scope.get("b", "2 MiB").await.unwrap();
    assert!(!scope.commit().await.unwrap_err().is_retry_safe());
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_names_the_query_whose_bursts_were_under_way() {
    let (world, broker) = start().await;
    world.add("b", 1..=3);
    let (mut scope, mut bursts) = (broker.scope(), Bursts::new("b", "take", 1));
    scope.next_burst(&mut bursts).await.unwrap();
    scope.put("a", rows([1])).await.unwrap();
    world.fault("a commit", Fault::Refuse);
    let error = scope.commit().await.unwrap_err();
    assert_eq!(outcomes(&error), [("b", RolledBack), ("a", RolledBack)]);
    assert_eq!(world.items("b"), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_message_outside_a_transaction_is_not_called_consumed_before_it_is() {
    for (is_drained, outcome) in [(false, RolledBack), (true, Unknown)] {
        let off = Resource::new("queue://jobs").transactions(false);
        let (world, broker) = start_with(|builder| builder.resource("off", off)).await;
        let mut scope = broker.scope();
        let mut job = scope.get("off", "next").await.unwrap();
        if is_drained {
            job.next().await.unwrap().unwrap();
            assert!(job.next().now_or_never().is_none());
        }
        let error = scope.put("a", rows([-1])).await.unwrap_err();
        assert_eq!(outcomes(&error), [("off", outcome), ("a", RolledBack)]);
        assert_all_returned(&broker).await;
        assert_eq!(world.items("jobs"), [1, 2, 3]);
    }
}
