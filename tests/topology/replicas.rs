//! Reads that may go to a replica.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tollgate::postgres::Postgres;
use tollgate::sqlx::PgPool;
use tollgate::{Broker, Request, Resource};
use tollgate_test_support::mysql::{self, MySqlServer};
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::redis_group::{primary, replica_of};
use tollgate_test_support::{Crowd, Relay, eventually};

use super::{open, text, value};

const PG_PORT: &str = "select inet_server_port()";

async fn pause_replay(standby: &PostgresServer) {
    standby.sql("select pg_wal_replay_pause()");
    let is_paused = async || standby.sql("select pg_get_wal_replay_pause_state()") == "paused";
    eventually("it has paused", is_paused).await;
}

/// Waits until ten reads in a row are served by exactly these servers.
async fn until_reads_go_to(broker: &Broker, query: &'static str, ports: &[u16]) {
    let wanted = BTreeSet::from_iter(ports.iter().map(|port| i64::from(*port)));
    eventually(&format!("reads go to {ports:?}"), async || {
        let mut seen = BTreeSet::new();
        for _ in 0..10 {
            let port = value(broker, Request::new(query).read_only()).await;
            seen.insert(port.unwrap().as_i64().unwrap());
        }
        seen == wanted
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_spread_leave_what_lags_or_stops_and_come_back() {
    let primary = PostgresServer::start();
    primary.sql("create table item (id int)");
    let (one, mut two) = (primary.standby(), primary.standby());
    let resource = Resource::new(primary.url())
        .replica(one.url())
        .replica(two.url());
    let broker = open(resource.max_lag(Duration::from_secs(2))).await;
    until_reads_go_to(&broker, PG_PORT, &[one.port(), two.port()]).await;
    assert_eq!(
        value(&broker, PG_PORT).await.unwrap(),
        primary.port().into()
    );
    let pools = Vec::from_iter(broker.stats().pools().map(|pool| pool.name.clone()));
    assert_eq!(pools, ["db", "db/replica-1", "db/replica-2"]);

    let reader = broker.clone();
    let crowd = Crowd::start(4, move || {
        let broker = reader.clone();
        async move {
            drop(
                value(&broker, Request::new(PG_PORT).read_only())
                    .await
                    .unwrap(),
            )
        }
    });
    one.sql("select pg_wal_replay_pause()");
    broker
        .put("db", "insert into item values (1)")
        .await
        .unwrap();
    until_reads_go_to(&broker, PG_PORT, &[two.port()]).await;
    two.stop();
    until_reads_go_to(&broker, PG_PORT, &[primary.port()]).await;
    two.restart();
    one.sql("select pg_wal_replay_resume()");
    until_reads_go_to(&broker, PG_PORT, &[one.port(), two.port()]).await;
    crowd.stop().await;

    let stray = || Request::new("insert into item values (2) returning id").read_only();
    let is_refused = async || value(&broker, stray()).await.is_err();
    eventually("a replica refuses a write", is_refused).await;
    until_reads_go_to(&broker, PG_PORT, &[one.port(), two.port()]).await;

    one.promote();
    until_reads_go_to(&broker, PG_PORT, &[two.port()]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_way_to_read_can_ask_to_see_a_write() {
    let primary = PostgresServer::start();
    primary.sql("create table item (id int)");
    let standby = primary.standby();
    let resource = Resource::new(primary.url()).replica(standby.url());
    let broker = open(resource.max_lag(Duration::from_secs(600))).await;
    let (pool, sqlx) = (
        broker.pool::<Postgres>("db").await.unwrap(),
        PgPool::new(&broker, "db").await.unwrap(),
    );
    until_reads_go_to(&broker, PG_PORT, &[standby.port()]).await;
    let count = "select count(*) * 100000 + inet_server_port() from item";
    let read_all = async |after: Instant| {
        let get = value(&broker, Request::new(count).read_only_after(after))
            .await
            .unwrap();
        let lease = pool.lease().read_only_after(after).await.unwrap();
        let mut scope = broker.scope().read_only_after(after);
        let rows = scope
            .get("db", count)
            .await
            .unwrap()
            .records()
            .await
            .unwrap();
        let sqlx = sqlx.read_only_after(after);
        [
            get.as_i64().unwrap(),
            lease.query_one(count, &[]).await.unwrap().get(0),
            rows[0].clone().into_values()[0].as_i64().unwrap(),
            sqlx::query_scalar(count).fetch_one(&sqlx).await.unwrap(),
        ]
    };
    let before = Instant::now();
    let at = |server: &PostgresServer, rows: i64| [rows * 100_000 + i64::from(server.port()); 4];
    // An idle primary may hold the end of its log back for 15 s.
    eventually("the standby serves", async || {
        primary.sql("checkpoint");
        read_all(before).await == at(&standby, 0)
    })
    .await;
    pause_replay(&standby).await;
    broker
        .put("db", "insert into item values (1)")
        .await
        .unwrap();
    let written = Instant::now();
    assert_eq!(read_all(written).await, at(&primary, 1));
    eventually("older reads stay", async || {
        read_all(before).await == at(&standby, 0)
    })
    .await;
    let mut scope = broker.scope().read_only();
    let stricter = scope
        .get("db", Request::new(count).read_only_after(written))
        .await;
    assert!(
        stricter
            .unwrap_err()
            .to_string()
            .contains("may lack that write")
    );
    standby.sql("select pg_wal_replay_resume()");
    eventually("it has the write", async || {
        primary.sql("checkpoint");
        read_all(written).await == at(&standby, 1)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_primary_keeps_its_replica_and_a_silent_replica_gives_way() {
    let primary = PostgresServer::start();
    let standby = primary.standby();
    let relay = Relay::start(standby.port()).await;
    let resource = Resource::new(primary.url()).replica(url_at(relay.port()));
    let broker = open(resource.max(1).max_lag(Duration::from_secs(2))).await;
    let held = broker
        .pool::<Postgres>("db")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    let read = || {
        Request::new(PG_PORT)
            .read_only()
            .deadline(Duration::from_millis(500))
    };
    let served = async || value(&broker, read()).await.ok() == Some(standby.port().into());
    eventually("the standby serves", served).await;
    drop(held);
    eventually("the control connection is gone", async || {
        primary.connections() == 1
    })
    .await;

    until_reads_go_to(&broker, PG_PORT, &[standby.port()]).await;
    relay.stall();
    let port = value(&broker, Request::new(PG_PORT).read_only()).await;
    assert_eq!(port.unwrap(), primary.port().into());
}

#[tokio::test]
async fn a_change_whose_minimums_fit_only_the_primary_changes_nothing() {
    let (source, other) = (primary().start(), primary().start());
    let resource = |min| {
        Resource::new(source.url())
            .replica(other.url())
            .budget("all")
            .min(min)
            .max(30)
    };
    let broker = open(resource(1)).await;
    broker.update("db", resource(21)).await.unwrap_err();
    broker.resize("db", 21, 30).await.unwrap_err();
    let minimums = || Vec::from_iter(broker.stats().pools().map(|pool| pool.min));
    assert_eq!(minimums(), [1, 1]);
    broker.resize("db", 20, 30).await.unwrap();
    broker.update("db", resource(19)).await.unwrap();
    eventually("both are replaced", async || minimums() == [19, 19]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_database_is_no_replica_and_removal_closes_all() {
    let (primary, stranger) = (PostgresServer::start(), PostgresServer::start());
    let standby = primary.standby();
    let resource = Resource::new(primary.url()).replica(stranger.url());
    let broker = open(resource.replica(standby.url())).await;
    until_reads_go_to(&broker, PG_PORT, &[standby.port()]).await;
    broker.remove("db").await.unwrap();
    for server in [primary, stranger, standby] {
        eventually("all are closed", async || server.connections() == 0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql_follows_its_transaction_ids() {
    let start = |id| {
        let own: &[_] = match mysql::is_mariadb() {
            true => &[],
            false => &["--gtid-mode=ON", "--enforce-gtid-consistency"],
        };
        MySqlServer::start_with(&[&["--log-bin=log", id], own].concat())
    };
    let (source, copy) = (start("--server-id=1"), start("--server-id=2"));
    let (user, password, port) = (mysql::USER, mysql::PASSWORD, source.port());
    let follow = match mysql::is_mariadb() {
        true => format!(
            "change master to master_host = '127.0.0.1', master_port = {port}, master_user = '{user}', \
             master_password = '{password}', master_use_gtid = slave_pos"
        ),
        false => format!(
            "change replication source to source_host = '127.0.0.1', source_port = {port}, source_user = \
             '{user}', source_password = '{password}', source_auto_position = 1, get_source_public_key = 1"
        ),
    };
    let admin = open(Resource::new(copy.url())).await;
    admin.put("db", follow).await.unwrap();
    admin.put("db", "start replica").await.unwrap();
    let resource = Resource::new(source.url()).replica(copy.url());
    let broker = open(resource.max_lag(Duration::from_secs(2))).await;
    broker
        .put("db", "create table item (id int)")
        .await
        .unwrap();
    until_reads_go_to(&broker, "select @@port", &[copy.port()]).await;
    let stray =
        Request::new("insert into item select 9 from dual where @@server_id = 2").read_only();
    let error = broker.get("db", stray).await.err();
    assert_eq!(
        value(&admin, "select count(*) from item").await.unwrap(),
        0.into(),
        "{error:?}"
    );
    admin.put("db", "stop replica").await.unwrap();
    broker
        .put("db", "insert into item values (1)")
        .await
        .unwrap();
    let own = Request::new("select count(*) from item").read_only_after(Instant::now());
    assert_eq!(value(&broker, own).await.unwrap(), 1.into());
    until_reads_go_to(&broker, "select @@port", &[source.port()]).await;
    admin.put("db", "start replica").await.unwrap();
    until_reads_go_to(&broker, "select @@port", &[copy.port()]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_follows_its_offsets_and_an_empty_replica_gets_no_read() {
    let source = primary().start();
    let mut copy = replica_of(source.port());
    let broker = open(Resource::new(source.url()).replica(copy.url())).await;
    broker.put("db", "SET key value").await.unwrap();
    let written = Instant::now();
    for _ in 0..2 {
        eventually("the replica serves", async || {
            let read = text(&broker, Request::new("GET key").read_only_after(written)).await;
            assert_eq!(read.unwrap(), "value");
            copy.info("cmdstat_get").is_some()
        })
        .await;
        copy.restart();
    }
}

/// The relay shows what a restart does, but sooner than the next question for a position.
#[tokio::test(flavor = "multi_thread")]
async fn a_get_does_not_read_from_a_replica_that_has_come_back_empty() {
    let (source, stranger) = (primary().start(), primary().start());
    let (copy, empty) = (replica_of(source.port()), replica_of(stranger.port()));
    let relay = Relay::start(copy.port()).await;
    let replica = format!("redis://127.0.0.1:{}", relay.port());
    let broker = open(Resource::new(source.url()).replica(replica)).await;
    broker.put("db", "SET key value").await.unwrap();
    let written = Instant::now();
    let read = async || text(&broker, Request::new("GET key").read_only_after(written)).await;
    // At once, and after the pool has been on its server for long enough to leave it.
    for (other, stay) in [(&empty, 0), (&empty, 2100), (&stranger, 2100)] {
        relay.redirect(copy.port());
        relay.cut();
        let before = copy.info("cmdstat_get");
        eventually("the replica serves", async || {
            assert_eq!(read().await.unwrap(), "value");
            copy.info("cmdstat_get") != before
        })
        .await;
        tokio::time::sleep(Duration::from_millis(stay)).await;
        relay.redirect(other.port());
        relay.cut();
        assert_eq!(read().await.unwrap(), "value");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replicas_pool_never_mixes_the_servers_behind_its_address() {
    let primary = PostgresServer::start();
    primary.sql("create table item (id int)");
    let (standby, behind) = (primary.standby(), primary.standby());
    pause_replay(&behind).await;
    primary.sql("insert into item values (1)");
    let relay = Relay::start(standby.port()).await;
    let broker = open(Resource::new(primary.url()).replica(url_at(relay.port()))).await;
    let pool = broker.pool::<Postgres>("db").await.unwrap();
    let servers_of = async |leases| {
        let (mut held, mut ports) = (Vec::new(), BTreeSet::new());
        for _ in 0..leases {
            let lease = held.push_mut(pool.lease().read_only().await.unwrap());
            let row = "select count(*), inet_server_port() from item";
            let row = lease.query_one(row, &[]).await.unwrap();
            assert_eq!(row.get::<_, i64>(0), 1);
            ports.insert(row.get::<_, i32>(1));
        }
        ports
    };
    let only = |server: &PostgresServer| BTreeSet::from([i32::from(server.port())]);
    eventually("the standby serves", async || {
        servers_of(2).await == only(&standby)
    })
    .await;

    // The open connections stay with the first.
    relay.redirect(behind.port());
    eventually("the pool has left the first", async || {
        servers_of(6).await == only(&primary) && standby.connections() == 0
    })
    .await;
    behind.sql("select pg_wal_replay_resume()");
    eventually("the second serves", async || {
        servers_of(6).await == only(&behind)
    })
    .await;
}
