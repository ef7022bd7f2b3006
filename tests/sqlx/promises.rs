//! What the native adapter promises, through sqlx.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Executor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Barrier;
use tollgate::Isolation;
use tollgate::sqlx::in_scope;
use tollgate_test_support::{Relay, eventually};

use super::rig::{Rig, insert, number, open};
use super::{DEEDS, Db, LEFTOVERS, ON_CONNECT, SESSION, SESSIONS, SET_UP, SLEEP, TENANT, url_at};

#[tokio::test]
async fn a_dropped_query_is_stopped_and_the_server_never_counts_more_than_max() {
    let rig = Rig::new().await;
    for _ in 0..3 {
        tokio::select! {
            outcome = rig.pool.execute(SLEEP) => panic!("{outcome:?}"),
            () = rig.until_sleepers(1) => {}
        }
        rig.until_sleepers(0).await;
        assert_eq!(number(&rig.pool, "select count(*) from item").await, 0);
        let is_alone = async || number(&rig.witness, SESSIONS).await == 2;
        eventually("only the witness is beside it", is_alone).await;
    }
}

#[tokio::test]
async fn the_metrics_count_transactions_by_how_they_end() {
    let metrics = tollgate::prometheus::serve("127.0.0.1:0").await.unwrap();
    let label = module_path!().replace("::", ".");
    let rig = Rig::with(|resource| resource.metrics_label(&label)).await;
    let count = async |result: &str| -> u64 {
        let mut page = String::new();
        let mut stream = TcpStream::connect(metrics.address()).await.unwrap();
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .await
            .unwrap();
        stream.read_to_string(&mut page).await.unwrap();
        let labels = format!(r#"pool="{label}",result="{result}"}} "#);
        let ours = page
            .lines()
            .filter(|line| line.starts_with("tollgate_transactions_total"));
        let values = ours.filter_map(|line| Some(line.split_once(&labels)?.1));
        values.map(|value| value.parse::<u64>().unwrap()).sum()
    };
    for id in 0..20 {
        insert(&rig.pool, id).await.unwrap();
    }
    let mut transaction = rig.pool.begin().await.unwrap();
    let mut savepoint = transaction.begin().await.unwrap();
    insert(&mut *savepoint, 1).await.unwrap_err();
    savepoint.rollback().await.unwrap();
    transaction.commit().await.unwrap();

    insert(&rig.pool, 1).await.unwrap_err();
    rig.pool.execute("select * from missing").await.unwrap_err();
    let mut transaction = rig.pool.begin().await.unwrap();
    insert(&mut *transaction, 20).await.unwrap();
    insert(&mut *transaction, 1).await.unwrap_err();
    transaction.rollback().await.unwrap();
    for id in 20..60 {
        insert(&rig.pool, id).await.unwrap();
    }
    eventually("all are counted", async || count("ok").await > 60).await;
    assert_eq!(count("error").await, 3);
}

#[tokio::test]
async fn a_deadline_stops_a_query_and_rolls_a_transaction_back() {
    let rig = Rig::new().await;
    let pool = rig.pool.deadline(Duration::from_secs(2));
    let error = pool.execute(SLEEP).await.unwrap_err();
    assert!(error.to_string().contains("`deadline`"), "{error}");
    rig.until_sleepers(0).await;
    assert_eq!(insert(&rig.pool, 1).await.unwrap(), 1);

    let mut transaction = pool.begin().await.unwrap();
    insert(&mut *transaction, 2).await.unwrap();
    transaction.execute(SLEEP).await.unwrap_err();
    transaction.commit().await.unwrap_err();
    rig.until_sleepers(0).await;
    assert_eq!(insert(&rig.pool, 2).await.unwrap(), 1);
}

#[tokio::test]
async fn the_next_holder_finds_what_on_connect_made_and_nothing_else() {
    let rig = Rig::with(|resource| resource.on_connect([ON_CONNECT])).await;
    let session = number(&rig.pool, SESSION).await;
    for deed in DEEDS {
        let mut connection = rig.pool.acquire().await.unwrap();
        connection.execute(*deed).await.unwrap();
        let changed = (
            number(&mut *connection, LEFTOVERS).await,
            number(&mut *connection, SET_UP).await,
        );
        assert_ne!(changed, (0, 7), "{deed}");
        drop(connection);
        let found = (
            number(&rig.pool, LEFTOVERS).await,
            number(&rig.pool, SET_UP).await,
        );
        assert_eq!(found, (0, 7), "{deed}");
    }
    assert_eq!(number(&rig.pool, SESSION).await, session);
}

#[tokio::test]
async fn a_dropped_transaction_ends_while_the_pool_is_idle_and_keeps_its_connection() {
    let rig = Rig::with(|resource| resource.ping_every(None)).await;
    let session = number(&rig.pool, SESSION).await;
    for id in 1..4 {
        let mut transaction = rig.pool.begin().await.unwrap();
        insert(&mut *transaction, id).await.unwrap();
        drop(transaction);
        // It waits for the first one's lock.
        assert_eq!(insert(&rig.witness, id).await.unwrap(), 1);
    }
    assert_eq!(number(&rig.pool, SESSION).await, session);
}

#[tokio::test]
async fn a_scope_rolls_back_even_what_sqlx_has_committed_in_it() {
    let rig = Rig::new().await;
    for (id, commits) in [(1, false), (2, true), (3, false)] {
        let mut scope = rig.pool.broker().scope();
        let mut connection = in_scope::<Db>(&mut scope, "sqlx").await.unwrap();
        let mut inner = sqlx::Connection::begin(&mut *connection).await.unwrap();
        insert(&mut *inner, id).await.unwrap();
        inner.commit().await.unwrap();
        drop(connection);
        let native = format!("insert into item values ({id}0, 'nut')");
        scope.put("sqlx", native).await.unwrap();
        if commits {
            scope.commit().await.unwrap();
        }
    }
    assert_eq!(insert(&rig.pool, 4).await.unwrap(), 1);
    assert_eq!(rig.ids().await, [2, 4, 20]);
}

#[tokio::test]
async fn a_tenant_s_setting_is_text_ends_with_its_transaction_and_costs_no_round_trip() {
    let rig = Rig::new().await;
    let relay = Relay::start(rig.server.port()).await;
    let pool = open(&url_at(relay.port()), |resource| resource.ping_every(None)).await;
    let (tenant, mut trips) = (r"a'; \' -- é", Vec::new());
    for sets in [false, false, true, false] {
        eventually("it is idle", async || pool.num_idle() == 1).await;
        let (before, mut terms) = (relay.round_trips(), pool.build_transaction());
        if sets {
            terms = terms.set("app.tenant", tenant);
        }
        let mut transaction = terms.begin().await.unwrap();
        trips.push(relay.round_trips() - before);
        let seen = sqlx::query_scalar(TENANT)
            .fetch_one(&mut *transaction)
            .await;
        let seen: Option<String> = seen.unwrap();
        assert_eq!(seen.as_deref(), sets.then_some(tenant));
        transaction.commit().await.unwrap();
    }
    assert!(trips[2] <= trips[1].max(trips[3]), "{trips:?}");
}

#[tokio::test]
async fn the_loser_of_a_deadlock_runs_again_and_no_other_failure_does() {
    let rig = Rig::with(|resource| resource.max(2)).await;
    (rig.witness
        .execute("insert into item values (1, ''), (2, '')")
        .await)
        .unwrap();
    let (runs, both) = (&AtomicUsize::new(0), &Barrier::new(2));
    let touch = |id| {
        AssertSqlSafe(format!(
            "update item set name = concat(name, 'x') where id = {id}"
        ))
    };
    let swap = |[first, second]: [i64; 2]| {
        let terms = rig
            .pool
            .build_transaction()
            .isolation(Isolation::ReadCommitted);
        terms.run(move |mut transaction| async move {
            transaction.execute(touch(first)).await?;
            if runs.fetch_add(1, SeqCst) < 2 {
                both.wait().await;
            }
            transaction.execute(touch(second)).await
        })
    };
    for outcome in join_all([[1, 2], [2, 1]].map(swap)).await {
        outcome.unwrap();
    }
    assert!(runs.swap(0, SeqCst) >= 3);
    assert_eq!(
        number(&rig.witness, "select count(*) from item where name = 'xx'").await,
        2
    );

    let duplicate = rig
        .pool
        .build_transaction()
        .run(move |mut transaction| async move {
            runs.fetch_add(1, SeqCst);
            insert(&mut **transaction, 1).await
        });
    assert!(duplicate.await.unwrap_err().as_database_error().is_some());
    assert_eq!(runs.load(SeqCst), 1);
}

#[tokio::test]
async fn after_a_deadlock_that_was_ignored_nothing_commits_and_the_work_runs_again() {
    let rig = Rig::with(|resource| resource.max(2)).await;
    (rig.witness
        .execute("insert into item values (1, ''), (2, '')")
        .await)
        .unwrap();
    let (runs, both) = (&AtomicUsize::new(0), &Barrier::new(2));
    let touch = |id| {
        AssertSqlSafe(format!(
            "update item set name = concat(name, 'x') where id = {id}"
        ))
    };
    let swap = |[first, second]: [i64; 2]| {
        rig.pool
            .build_transaction()
            .run(move |mut transaction| async move {
                transaction.execute(touch(first)).await?;
                let run = runs.fetch_add(1, SeqCst);
                if run < 2 {
                    both.wait().await;
                }
                let _ = transaction.execute(touch(second)).await;
                let _ = insert(&mut **transaction, 10 + run as i64).await;
                Ok::<_, sqlx::Error>(())
            })
    };
    for outcome in join_all([[1, 2], [2, 1]].map(swap)).await {
        outcome.unwrap();
    }
    assert_eq!(
        number(&rig.witness, "select count(*) from item where name = 'xx'").await,
        2
    );
    assert_eq!(rig.ids().await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_who_give_up_at_random_leave_the_others_their_own_answers() {
    let rig = Rig::with(|resource| resource.max(3)).await;
    let caller = |seed: u64| {
        let pool = rig.pool.clone();
        tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for turn in 0..40 {
                let (own, commits) = (seed as i64 * 1000 + turn, random.bool());
                let work = async {
                    let mut transaction = pool.begin().await.unwrap();
                    insert(&mut *transaction, if commits { own } else { -own })
                        .await
                        .unwrap();
                    let seen = number(&mut *transaction, "select count(*) from item where id < 0");
                    assert_eq!(seen.await, i64::from(!commits));
                    if commits {
                        transaction.commit().await.unwrap();
                    }
                };
                let mut polls = random.usize(1..24);
                let give_up = std::future::poll_fn(|_| {
                    polls -= 1;
                    if polls == 0 {
                        ().into()
                    } else {
                        std::task::Poll::Pending
                    }
                });
                tokio::select! {
                    biased;
                    () = work => {}
                    () = give_up => {}
                }
                assert_eq!(
                    number(
                        &pool,
                        &format!("select count(*) + {own} from item where id < 0")
                    )
                    .await,
                    own
                );
            }
        })
    };
    for outcome in join_all((1..=6).map(caller)).await {
        outcome.unwrap();
    }
    let ids = rig.ids().await;
    assert!(ids.first().is_some_and(|id| *id > 0), "{ids:?}");
}

#[tokio::test]
async fn it_serves_again_after_the_server_s_restart() {
    let mut rig = Rig::new().await;
    insert(&rig.pool, 1).await.unwrap();
    rig.server.restart();
    eventually("a query", async || {
        rig.pool.execute("select 1").await.is_ok()
    })
    .await;
    assert_eq!(insert(&rig.pool, 2).await.unwrap(), 1);
}
