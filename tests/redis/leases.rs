//! The driver's interface on a lease, and what the next holder finds.

use futures_util::FutureExt;
use redis::{AsyncCommands, Cmd, Value, cmd, pipe};
use tollgate::redis::Redis;
use tollgate::{ErrorKind, Lease, Reset, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::redis::RedisServer;

use crate::{Cache, assert_error, client_field, relayed};

pub fn command(line: &str) -> Cmd {
    let words: Vec<_> = line.split(' ').collect();
    Cmd::new().arg(words).take()
}

pub async fn run(lease: &mut Lease<Redis>, line: &str) -> redis::RedisResult<Value> {
    command(line).query_async(&mut **lease).await
}

pub fn resets(server: &RedisServer) -> u32 {
    let Some(stats) = server.info("cmdstat_reset") else {
        return 0;
    };
    stats.split(['=', ',']).nth(1).unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_lease_runs_commands_pipelines_transactions_and_scans() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let mut lease = cache.pool.lease().await.unwrap();
    let () = lease.set("n", 40).await.unwrap();
    let mut both = pipe();
    both.atomic().incr("n", 2).ignore().get("n").get("none");
    let got: (i64, Option<i64>) = both.query_async(&mut *lease).await.unwrap();
    assert_eq!(got, (42, None));

    let mut many = pipe();
    let padding = "x".repeat(1000);
    for n in 0..10_000 {
        many.sadd("set", n).ignore().cmd("ECHO").arg(&padding);
    }
    let echoes: Vec<String> = many.query_async(&mut *lease).await.unwrap();
    assert!(echoes == vec![padding; 10_000]);
    let mut scan = lease.sscan::<_, u64>("set").await.unwrap();
    let mut members = std::collections::BTreeSet::new();
    while let Some(member) = scan.next_item().await {
        members.insert(member.unwrap());
    }
    assert!(members.into_iter().eq(0..10_000));
}

#[tokio::test]
async fn a_lease_answers_as_the_drivers_own_connection_does() {
    let server = RedisServer::start();
    server.cli(&["HSET", "h", "a", "1"]);
    let everything = "redis.setresp(3); return {1, 'text', '\\255', true, {double=1.5}, \
        {big_number='123456789012345678901234567890'}, {map={a={2}}}, {set={x=true}}, {}, \
        {verbatim_string={format='txt', string='hi'}}, {ok='FINE'}, {ok='OK'}, \
        {err='OOPS no'}, {err='READONLY no'}, string.rep('y', 300000), redis.call('GET', 'none')}";
    let commands = [
        cmd("EVAL").arg(everything).arg(0).take(),
        command("HGETALL h"),
        command("GET h"),
        command("BLPOP none 0.01"),
    ];
    for protocol in [2, 3] {
        use redis::aio::ConnectionLike;
        let url = format!("{}/?protocol={protocol}", server.url());
        let client = redis::Client::open(url.as_str()).unwrap();
        let config = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let theirs = client.get_multiplexed_async_connection_with_config(&config);
        let mut theirs = theirs.await.unwrap();
        let mut ours = Cache::single(url).await.pool.lease().await.unwrap();
        for command in &commands {
            let expected = theirs.req_packed_command(command).await.unwrap();
            assert_eq!(ours.req_packed_command(command).await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn a_lease_has_no_timeout_and_does_not_reconnect() {
    let (_server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    let mut lease = cache.pool.lease().await.unwrap();
    // The driver's own connection gives up after half a second.
    assert_eq!(run(&mut lease, "BLPOP none 1").await.unwrap(), Value::Nil);
    relay.cut();
    for _ in 0..2 {
        let error = run(&mut lease, "PING").await.unwrap_err();
        assert!(error.is_connection_dropped(), "{error}");
    }
    assert_eq!(relay.accepted(), 1);
    drop(lease);
    assert_eq!(cache.text("PING").await, "PONG");
}

#[tokio::test]
async fn a_transaction_that_does_not_run_says_why() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let mut lease = cache.pool.lease().await.unwrap();
    let mut faulty = pipe();
    faulty.atomic().set("k", 1).cmd("GET");
    let error = faulty.exec_async(&mut *lease).await.unwrap_err();
    assert_eq!(error.code(), Some("EXECABORT"));
    assert!(error.to_string().contains("command 2: ERR wrong number"));

    run(&mut lease, "WATCH k").await.unwrap();
    server.cli(&["SET", "k", "theirs"]);
    let mut raced = pipe();
    let raced = raced.atomic().set("k", 1).query_async(&mut *lease).await;
    assert_eq!(raced, Ok(None::<(String,)>));
    drop(lease);
    assert_eq!(cache.text("GET k").await, "theirs");
    assert_eq!(resets(&server), 0);
}

#[tokio::test]
async fn a_connection_is_reset_exactly_when_its_holder_left_state_behind() {
    let server = RedisServer::builder().password("s3cret");
    let server = server.user("other", "pw", "~* +@all").start();
    let port = server.port();
    let cache = Cache::single(format!(
        "redis://:s3cret@127.0.0.1:{port}/2?client_name=web"
    ))
    .await;
    let id = cache.id().await;
    let cases = [
        ("SET a 1; GET a; LLEN a; CLIENT GETNAME", false),
        ("EVAL redis.call('SELECT',5) 0", false),
        ("NONSENSE", true),
        ("MULTI; SET a 2; EXEC", false),
        ("WATCH k; MULTI; DISCARD", false),
        ("WATCH k; UNWATCH", false),
        ("WATCH k; MULTI; GET; EXEC", false),
        ("multi; SET never 1", true),
        ("WATCH k", true),
        ("WATCH k; EXEC", true),
        ("WATCH k; DISCARD", true),
        ("MULTI; UNWATCH", true),
        ("MULTI; EXEC; MULTI", true),
        ("MULTI; SELECT 5; EXEC", true),
        ("Select 7", true),
        ("AUTH other pw", true),
        ("HELLO 3", true),
        ("RESET", true),
        ("CLIENT setname mine", true),
        ("CLIENT TRACKING on", true),
    ];
    for ((lines, dirty), pipelined) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
        let before = resets(&server) + u32::from(*lines == "RESET");
        let mut lease = cache.pool.lease().await.unwrap();
        let mut pipeline = pipe();
        for line in lines.split("; ") {
            match pipelined {
                true => drop(pipeline.add_command(command(line))),
                false => drop(run(&mut lease, line).await),
            }
        }
        let _ = pipeline.exec_async(&mut *lease).await;
        drop(lease);

        let mut lease = cache.pool.lease().await.unwrap();
        assert_eq!(resets(&server) - before, u32::from(*dirty), "{lines}");
        let client = server.clients().concat();
        for field in ["db=2", "name=web", "user=default", "resp=2", "flags=N"] {
            assert!(client.contains(&format!(" {field}")), "{lines}: {client}");
        }
        server.cli(&["-n", "2", "INCR", "k"]);
        let mut check = pipe();
        let unwatched = check.atomic().exists("never").query_async(&mut *lease);
        assert_eq!(unwatched.await, Ok(Some((false,))), "{lines}");
    }
    assert_eq!(cache.id().await, id);
}

#[tokio::test]
async fn a_get_that_changes_state_is_followed_by_a_reset() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    assert_eq!(cache.text("CLIENT SETNAME mine").await, "OK");
    assert_eq!(cache.text("CLIENT GETNAME").await, "");
    assert_eq!(resets(&server), 1);
}

#[tokio::test]
async fn a_get_or_put_of_transaction_control_or_select_is_refused_unsent() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    for (line, name, advice) in [
        ("MULTI", "multi", "use a lease"),
        (" exec ", "exec", "use a lease"),
        ("'Discard'", "discard", "use a lease"),
        ("WATCH k", "watch", "use a lease"),
        ("UNWATCH", "unwatch", "use a lease"),
        ("select 3", "select", "name the database in the URL"),
    ] {
        let says = format!("each get and put stands alone; {advice}");
        assert_error(&cache.failed_get(line).await, ErrorKind::Request, &says);
        assert_error(&cache.failed_put(line).await, ErrorKind::Request, &says);
        assert_eq!(server.info(&format!("cmdstat_{name}")), None);
    }
    assert_eq!(cache.text("ECHO MULTI").await, "MULTI");
    assert_eq!(resets(&server), 0);
}

#[tokio::test]
async fn state_that_a_reset_may_not_clear_closes_the_connection() {
    let limited = RedisServer::builder().config("rename-command RESET \"\"");
    for (server, change) in [
        (RedisServer::start(), "CLIENT NO-EVICT on"),
        (limited.start(), "CLIENT TRACKING on"),
    ] {
        let cache = Cache::single(server.url()).await;
        let id = cache.id().await;
        cache.put(change).await;
        assert_ne!(cache.id().await, id);
        assert_eq!(client_field(&server, "flags"), "N");
    }
}

#[tokio::test]
async fn with_reset_always_the_set_up_applies_again() {
    let server = RedisServer::start();
    let resource = (Resource::new(server.url()).max(1).reset(Reset::Always))
        .on_connect(["SELECT 4", "CLIENT NO-EVICT on"])
        .after_connect::<Redis>(|connection| {
            Box::pin(async {
                Ok(command("CLIENT SETNAME hook")
                    .exec_async(connection)
                    .await?)
            })
        });
    let cache = Cache::new(resource).await;
    let id = cache.id().await;
    let mut lease = cache.pool.lease().await.unwrap();
    assert_eq!(resets(&server), 1);
    for line in ["SELECT 9", "CLIENT SETNAME mine", "MULTI"] {
        run(&mut lease, line).await.unwrap();
    }
    drop(lease);
    let _lease = cache.pool.lease().await.unwrap();
    let fields = ["id", "db", "name", "flags"].map(|name| client_field(&server, name));
    assert_eq!(fields, [&id.to_string(), "4", "hook", "e"]);
}

#[tokio::test]
async fn a_refused_command_keeps_its_whole_pipeline_from_being_sent() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let mut lease = cache.pool.lease().await.unwrap();
    for (bad, cause) in [(command("MONITOR"), "takes the"), (Cmd::new(), "empty")] {
        let error = bad.exec_async(&mut *lease).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        let mut pipeline = pipe();
        pipeline.set("k", 1).add_command(bad);
        let error = pipeline.exec_async(&mut *lease).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(run(&mut lease, "DBSIZE").await.unwrap(), Value::Int(0));
}

#[tokio::test]
async fn a_command_dropped_at_any_point_never_answers_the_next() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let mut lease = cache.pool.lease().await.unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    let (mut dropped, mut finished) = (0, 0);
    for round in 0..150 {
        let mut pipeline = pipe();
        for _ in 0..random.usize(1..4) {
            let length = [1, 100_000, 3_000_000][random.usize(..3)];
            pipeline.cmd("ECHO").arg(vec![b':'; length].as_slice());
        }
        let mut running = pipeline.exec_async(&mut *lease).boxed();
        let mut polls = 0..random.usize(1..40);
        let ended = std::future::poll_fn(|cx| match polls.next() {
            Some(_) => running.poll_unpin(cx).map(|outcome| outcome.is_ok()),
            None => false.into(),
        });
        *[&mut dropped, &mut finished][usize::from(ended.await)] += 1;
        drop(running);
        if random.bool() {
            drop(lease);
            lease = cache.pool.lease().await.unwrap();
        }
        let echo = cmd("ECHO").arg(round).query_async(&mut *lease).await;
        assert_eq!(echo, Ok(round));
    }
    assert!(dropped > 0 && finished > 0, "{dropped} and {finished}");
}

#[tokio::test]
async fn an_abandoned_blocking_command_takes_no_element() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let blocked = || server.info("blocked_clients").unwrap() == "1";
    tokio::select! {
        _ = cache.broker.get("cache", "BLPOP jobs 0") => panic!("it cannot end"),
        () = eventually("it blocks", async || blocked()) => {}
    }
    cache.put("RPUSH jobs one").await;
    assert!(!blocked());
    assert_eq!(server.cli(&["LPOP", "jobs"]), "one");
}

#[tokio::test]
async fn a_push_is_not_taken_for_a_reply() {
    let server = RedisServer::start();
    let resource = Resource::new(format!("{}?protocol=3", server.url())).max(1);
    let cache = Cache::new(resource.on_connect(["CLIENT TRACKING on"])).await;
    for n in 0..10 {
        server.cli(&["SET", "k", &n.to_string()]);
        if n % 2 == 0 {
            // The runtime then sees the invalidation while the connection is idle.
            tokio::task::yield_now().await;
        }
        assert_eq!(cache.text("GET k").await, n.to_string());
    }
    assert_eq!((cache.pool.stats().opened, resets(&server)), (1, 0));
}
