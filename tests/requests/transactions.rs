//! A scope's settings, and its work run again.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use tokio::sync::Barrier;
use tollgate::postgres::Postgres;
use tollgate::{BoxError, Broker, Error, ErrorKind, Isolation, Resource, Scope, Value};
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::{Relay, eventually};

use super::{open, value};

async fn first(scope: &mut Scope, query: &str) -> Result<Value, Error> {
    let mut records = scope.get("db", query).await?.records().await?;
    Ok(records.swap_remove(0).into_values().swap_remove(0))
}

#[tokio::test]
async fn a_tenant_sees_its_own_rows_for_one_transaction_at_no_extra_round_trip() {
    let server = PostgresServer::start();
    server.sql(
        r"create table item (tenant text); insert into item values ('a'), ('b''\'), ('b''\');
        alter table item enable row level security; grant all on item to app;
        create policy own on item using (tenant = current_setting('app.tenant', true));
        alter role app nosuperuser",
    );
    let relay = Relay::start(server.port()).await;
    let broker = open(Resource::new(url_at(relay.port())).max(1).ping_every(None)).await;
    let mut trips = Vec::new();
    for (tenant, rows) in [
        (None, 0),
        (None, 0),
        (Some("a"), 1),
        (Some(r"b'\"), 2),
        (None, 0),
    ] {
        eventually("it is idle", async || {
            broker.stats().pool("db").unwrap().idle == 1
        })
        .await;
        let (before, scope) = (relay.round_trips(), broker.scope());
        let mut scope = tenant
            .into_iter()
            .fold(scope, |scope, one| scope.set("app.tenant", one));
        assert_eq!(
            first(&mut scope, "select count(*) from item")
                .await
                .unwrap(),
            rows.into()
        );
        trips.push(relay.round_trips() - before);
        scope.commit().await.unwrap();
    }
    assert!(
        trips[2].min(trips[3]) <= trips[1].max(trips[4]),
        "{trips:?}"
    );
}

/// Two withdrawals both read the balance before either writes it.
async fn assert_no_update_is_lost(broker: Broker) {
    broker
        .put(
            "db",
            "create table account (id int primary key, balance bigint)",
        )
        .await
        .unwrap();
    broker
        .put("db", "insert into account values (1, 100)")
        .await
        .unwrap();
    let (runs, both) = (&AtomicUsize::new(0), &Barrier::new(2));
    let withdraw = |amount: i64| {
        broker
            .scope()
            .isolation(Isolation::Serializable)
            .run(move |mut scope| async move {
                let balance = first(&mut scope, "select balance from account").await?;
                if runs.fetch_add(1, SeqCst) < 2 {
                    both.wait().await;
                }
                let left = balance.as_i64().unwrap() - amount;
                scope
                    .put("db", format!("update account set balance = {left}"))
                    .await?;
                Ok::<_, BoxError>(())
            })
    };
    for outcome in join_all([10, 25].map(withdraw)).await {
        outcome.unwrap();
    }
    assert_eq!(
        value(&broker, "select balance from account").await.unwrap(),
        65.into()
    );
    assert!(runs.swap(0, SeqCst) >= 3);

    let duplicate = broker.scope().run(move |mut scope| async move {
        runs.fetch_add(1, SeqCst);
        scope.put("db", "update account set balance = 0").await?;
        scope
            .put("db", "insert into account values (1, 0)")
            .await
            .map(drop)
    });
    assert_eq!(duplicate.await.unwrap_err().kind(), ErrorKind::Request);
    assert_eq!(runs.load(SeqCst), 1);

    let kept = broker.scope().run(|mut scope| async move {
        scope.put("db", "update account set balance = 0").await?;
        Ok::<_, Error>(scope)
    });
    assert!(kept.await.unwrap_err().to_string().contains("has kept"));

    let mut reader = broker.scope().read_only();
    assert_eq!(
        first(&mut reader, "select balance from account")
            .await
            .unwrap(),
        65.into()
    );
    reader.put("db", "delete from account").await.unwrap_err();
}

#[tokio::test]
async fn postgres_runs_the_loser_of_a_conflict_again() {
    let server = PostgresServer::start();
    assert_no_update_is_lost(open(Resource::new(server.url())).await).await;
}

#[tokio::test]
async fn mysql_runs_the_loser_of_a_conflict_again_and_forgets_a_setting() {
    let server = MySqlServer::start();
    assert_no_update_is_lost(open(Resource::new(server.url())).await).await;
    let broker = open(Resource::new(server.url()).max(1)).await;
    let (tenant, read) = (r"a'\", "select cast(@app.tenant as char)");
    let mut scope = broker.scope().set("app.tenant", tenant);
    assert_eq!(first(&mut scope, read).await.unwrap(), tenant.into());
    scope.commit().await.unwrap();
    assert_eq!(value(&broker, read).await.unwrap(), Value::Null);
}

#[tokio::test]
async fn a_conflict_in_the_driver_s_own_error_counts_and_the_attempts_end() {
    let server = PostgresServer::start();
    let broker = open(Resource::new(server.url())).await;
    // Spawned, as a service's handlers are.
    let work = tokio::spawn(async move {
        let runs = &AtomicUsize::new(0);
        let outcome = broker.scope().run(|mut scope| async move {
            runs.fetch_add(1, SeqCst);
            let client = scope.connection::<Postgres>("db").await?;
            let conflict = "do $$ begin raise sqlstate '40001'; end $$";
            Ok::<_, BoxError>(client.batch_execute(conflict).await?)
        });
        (outcome.await.is_err(), runs.load(SeqCst))
    });
    assert_eq!(work.await.unwrap(), (true, 20));
}
