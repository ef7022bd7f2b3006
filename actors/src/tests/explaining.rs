//! What errors, logs and statistics say.

use std::error::Error as _;

use tokio::time::sleep;

use super::fake::{Act, Call};
use super::rig::*;
use crate::{Error, ErrorKind};

#[tokio::test(start_paused = true)]
async fn a_timeout_names_the_counts_and_the_longest_holders() {
    let rig = Rig::start(db().max(2).wait_timeout(5 * SECOND)).await;
    let (old, old_line) = (rig.pool.lease().label("monthly").await.unwrap(), line!());
    sleep(26 * SECOND).await;
    let (new, new_line) = (rig.pool.lease().await.unwrap(), line!());
    sleep(7 * SECOND).await;

    let (error, _) = tokio::join!(rig.pool.lease(), rig.waiter());
    let (old, new, file) = (old.number(), new.number(), file!());
    let expected = format!(
        "db: no connection within 5s (2 of 2 leased, 2 waiting)\n  \
         longest held: #{old} (session s1) for 38s by {file}:{old_line} (monthly), \
         #{new} (session s2) for 12s by {file}:{new_line}\n  \
         last connect error: none\n  \
         blocked by: the pool's `max` of 2"
    );
    let error = error.unwrap_err();
    assert_eq!(error.to_string(), expected);
    assert!(error.is_retry_safe());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_carries_the_last_connect_error() {
    let rig = Rig::start(db().wait_timeout(3 * SECOND)).await;
    rig.server
        .always(Call::Connect, Act::Fail(ErrorKind::Connection));
    let error = rig.pool.lease().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    let start = "db: no connection within 3s (0 of 10 leased, 1 waiting)\n  \
                 last connect error: the server said no (";
    assert!(error.to_string().starts_with(start), "{error}");
    assert!(
        error.to_string().contains("blocked by: failing connects"),
        "{error}"
    );
    let cause = error.source().unwrap().downcast_ref::<Error>().unwrap();
    assert!(cause.source().unwrap().is::<std::io::Error>());
}

#[tokio::test(start_paused = true)]
async fn a_get_is_listed_under_its_caller_and_a_label_ends_with_its_lease() {
    let rig = Rig::start(db().max(1)).await;
    drop(rig.pool.lease().label("earlier").await.unwrap());
    let (_reply, line) = (rig.broker.get("db", "100000 rows").await.unwrap(), line!());
    let holder = rig.stats().connections[0].holder.clone().unwrap();
    assert_eq!(
        (holder.site, holder.label),
        (format!("{}:{line}", file!()), None)
    );
}

#[tokio::test(start_paused = true)]
async fn each_close_is_logged_with_the_number_and_the_reason() {
    let rig = Rig::start(db().idle_timeout(SECOND)).await;
    let mut leases = rig.leases(3).await;
    let numbers: Vec<_> = leases.iter().map(|lease| lease.number()).collect();
    rig.server
        .next(Call::Reset, Act::Fail(ErrorKind::Connection));
    leases[1].mark_dirty();
    leases.remove(0).discard();
    drop(leases);
    sleep(2 * SECOND).await;

    let reasons = [
        r#""discarded""#,
        r#""reset_failed" error="the server said no""#,
        r#""idle""#,
    ];
    for (number, reason) in numbers.into_iter().zip(reasons) {
        let line = format!("closed pool=\"db\" connection={number} reason={reason}\n");
        assert_eq!(log().matches(&line).count(), 1, "{line}{}", log());
    }
}

#[tokio::test(start_paused = true)]
async fn statistics_give_the_whole_tree_as_json() {
    let rig = Rig::start(db().max(2)).await;
    let held = rig.pool.lease().label("report").await.unwrap();
    rig.broker.put("db", "write").await.unwrap();
    sleep(1500 * MS).await;

    let tree = serde_json::to_value(rig.broker.stats()).unwrap();
    assert_eq!(tree["types"][0]["name"], "fake");
    let pool = &tree["types"][0]["pools"][0];
    assert_eq!(pool["health"]["state"], "healthy");
    for figure in [&pool["idle"], &pool["leased"], &pool["puts"]["ok"]] {
        assert_eq!(figure, 1);
    }
    let connection = &pool["connections"][0];
    assert_eq!(connection["number"], held.number());
    assert_eq!(connection["holder"]["label"], "report");
    assert_eq!(connection["holder"]["held"], 1.5);
}
