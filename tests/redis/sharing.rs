//! Commands of many callers on one connection.

use futures_util::future::{join, join_all};
use tollgate::{ErrorKind, Item, Request, Resource, Value};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{PATIENCE, eventually};

use crate::{Cache, assert_error, relayed};

/// Polls each of `callers` once behind a lease, so that all are in line when the connection is free.
async fn together<F: Future>(
    cache: &Cache,
    callers: impl IntoIterator<Item = F>,
) -> Vec<F::Output> {
    let (lease, callers) = (cache.pool.lease().await.unwrap(), Vec::from_iter(callers));
    let count = callers.len();
    let release = async {
        eventually("all wait", async || cache.pool.stats().waiting == count).await;
        drop(lease);
    };
    join(join_all(callers), release).await.0
}

#[tokio::test(flavor = "multi_thread")]
async fn each_caller_gets_its_own_reply_or_error_whatever_the_others_do() {
    let server = RedisServer::start();
    let cache = std::sync::Arc::new(Cache::new(Resource::new(server.url()).max(2)).await);
    let caller = |nth: u64| {
        let (cache, mut rng) = (cache.clone(), fastrand::Rng::with_seed(nth));
        tokio::spawn(async move {
            let (key, mut count) = (format!("key{nth}"), 0);
            for _ in 0..200 {
                let value = format!("{nth}:{}", "x".repeat(rng.usize(..300)));
                cache
                    .put(Request::new("SET").arg(&key).body(value.clone()))
                    .await;
                match rng.u8(..6) {
                    0 => {
                        let error = cache
                            .failed_put(Request::new("LPUSH").args([&key, &key]))
                            .await;
                        assert_eq!(error.code(), Some("WRONGTYPE"));
                    }
                    // It goes before it is sent, while it is in flight, or not at all.
                    1 => {
                        let turns = async {
                            for _ in 0..rng.u8(..20) {
                                tokio::task::yield_now().await;
                            }
                        };
                        tokio::select! { _ = cache.bytes("GET key0") => {}, () = turns => {} }
                    }
                    2 => {
                        let reply = cache.broker.get("cache", "GET nothing").await.unwrap();
                        assert_eq!(reply.metadata()["nil"], "true");
                        assert_eq!(
                            cache
                                .text(Request::new("SET").args([&*key, &value, "GET"]))
                                .await,
                            value
                        );
                    }
                    3 => {
                        count += 1;
                        let counted = cache.values(format!("HINCRBY counts {nth} 1")).await;
                        assert_eq!(counted, [Value::Int(count)]);
                    }
                    4 if rng.u8(..8) == 0 => {
                        let mut lease = cache.pool.lease().await.unwrap();
                        let select = tollgate::redis::redis::cmd("SELECT").arg(1).clone();
                        select.exec_async(&mut *lease).await.unwrap();
                    }
                    _ => assert_eq!(cache.values(format!("MGET {key} {key}")).await.len(), 2),
                }
                assert_eq!(cache.text(Request::new("GET").arg(&key)).await, value);
            }
        })
    };
    for outcome in join_all((0..64).map(caller)).await {
        outcome.unwrap();
    }
    let stats = cache.pool.stats();
    assert!(stats.shared > 10_000 && stats.peak <= 2, "{stats:?}");
}

#[tokio::test]
async fn the_server_reads_many_commands_at_a_time() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let reads = || {
        server
            .info("total_reads_processed")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    cache.put("SET key value").await;
    let before = reads();
    let replies = together(&cache, (0..500).map(|_| cache.text("GET key"))).await;
    assert_eq!(replies, ["value"; 500]);
    assert!(reads() - before < 250, "{} reads", reads() - before);
}

#[tokio::test]
async fn a_blocking_command_holds_up_no_other() {
    let server = RedisServer::start();
    let cache = Cache::new(Resource::new(server.url()).max(2).request_timeout(PATIENCE)).await;
    let others = async {
        eventually("it blocks", async || {
            server.info("blocked_clients").unwrap() == "1"
        })
        .await;
        together(&cache, (0..50).map(|_| cache.put("INCR count"))).await;
        cache.put("RPUSH jobs job").await;
    };
    let (popped, ()) = join(cache.values("BLPOP jobs 0"), others).await;
    assert_eq!(popped, ["jobs".into(), "job".into()]);
    assert_eq!(cache.text("GET count").await, "50");
    assert!(cache.pool.stats().shared >= 50);
}

#[tokio::test]
async fn a_large_reply_is_read_again_alone_and_shifts_no_other() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    // What is known of large replies is the process's, so no other test has these keys.
    cache.put("SETRANGE shared-text 2999999 x").await;
    cache
        .put(Request::new("RPUSH shared-list").args(0..20_000))
        .await;
    cache.put("MSET one a two bb").await;
    let ask = async |what| {
        let mut reply = cache.broker.get("cache", what).await.unwrap();
        let mut sum = 0;
        while let Some(item) = reply.next().await {
            sum += match item.unwrap() {
                Item::Record(record) => record.get("value").unwrap().as_i64().unwrap_or(1),
                bytes => bytes.into_bytes().unwrap().len() as i64,
            };
        }
        sum
    };
    let calls = |command: &str| {
        let counts = server.info(&format!("cmdstat_{command}")).unwrap();
        counts["calls=".len()..counts.find(',').unwrap()]
            .parse::<u32>()
            .unwrap()
    };
    for (large, size, count) in [
        ("LRANGE shared-list 0 -1", 20_000, 0),
        ("LRANGE shared-list 0 -1", 20_000, 2),
        ("GET shared-text", 3_000_000, 4),
    ] {
        let requests = ["GET one", "INCR count", large, "INCR count", "GET two"];
        let sums = together(&cache, requests.map(ask)).await;
        assert_eq!(sums, [1, count + 1, size, count + 2, 2]);
    }
    assert_eq!(
        calls("lrange"),
        3,
        "twice the first time, and then it is known"
    );
}

#[tokio::test]
async fn a_burst_of_reads_of_large_values_evicts_nothing() {
    let builder = RedisServer::builder().config("maxmemory 48mb");
    let server = builder.config("maxmemory-policy allkeys-lru").start();
    let cache = Cache::single(server.url()).await;
    for nth in 0..100 {
        cache.put(format!("SETRANGE page{nth} 199999 x")).await;
    }
    together(&cache, (0..3000).map(|_| cache.bytes("GET nothing"))).await;
    cache.bytes("GET page0").await;
    let pages =
        (0..1000).map(async |nth| cache.bytes(format!("GET page{}", nth % 100)).await.len());
    assert_eq!(together(&cache, pages).await, [200_000; 1000]);
    assert_eq!(server.info("evicted_keys").unwrap(), "0");
}

#[tokio::test]
async fn a_read_that_was_in_flight_on_a_cut_link_is_repeated() {
    let (_server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    cache.put("SET key value").await;
    relay.cut_after("GET");
    let replies = together(&cache, (0..20).map(|_| cache.text("GET key"))).await;
    assert_eq!(
        (replies, cache.pool.stats().opened),
        (vec!["value".to_owned(); 20], 2)
    );
}

#[tokio::test]
async fn a_cut_link_repeats_no_write_and_tells_each_caller_so() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    cache.pool.ready().await.unwrap();
    relay.cut_after("INCR");
    let callers = (0..200).map(|nth| cache.broker.put("cache", format!("INCR key{nth}")));
    let outcomes = together(&cache, callers).await;
    let keys = Vec::from_iter((0..200).map(|nth| format!("key{nth}")));
    let counts = cache.values(Request::new("MGET").args(&keys)).await;
    let mut unknown = 0;
    for (outcome, count) in outcomes.into_iter().zip(counts) {
        if let Err(error) = outcome {
            assert_error(&error, ErrorKind::OutcomeUnknown, "the reply was lost");
            unknown += 1;
        }
        assert_eq!(count, "1".into());
    }
    assert!((2..200).contains(&unknown), "{unknown}");
    assert_eq!(server.cli(&["DBSIZE"]), "200");
}
