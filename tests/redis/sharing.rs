//! Commands of many callers on one connection.

use futures_util::future::{join, join_all};
use tollgate::{ErrorKind, Request, Resource, Value};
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
                    // It goes after its first poll.
                    1 => drop(futures_util::poll!(Box::pin(cache.bytes("GET key0")))),
                    2 => assert_eq!(cache.text("GET nothing").await, ""),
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
async fn a_large_reply_arrives_whole_on_a_connection_of_its_own() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    cache.put("SETRANGE large 2999999 x").await;
    cache.put("SET small abc").await;
    let requests = [
        "GET small",
        "INCR count",
        "GET large",
        "INCR count",
        "GET small",
    ];
    for count in ["2", "4"] {
        let ask = async |what| {
            let mut reply = cache.broker.get("cache", what).await.unwrap();
            let mut length = 0;
            while let Some(item) = reply.next().await {
                length += item.unwrap().into_bytes().unwrap().len();
            }
            length
        };
        let lengths = together(&cache, requests.map(ask)).await;
        assert_eq!([lengths[0], lengths[2], lengths[4]], [3, 3_000_000, 3]);
        assert_eq!(cache.text("GET count").await, count);
    }
    assert!(cache.pool.stats().shared >= 5);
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
