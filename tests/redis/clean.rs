//! Nothing passes from one caller to the next, and no session outlives its connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use futures_util::FutureExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tollgate::redis::Redis;
use tollgate::{Lease, Request, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::tcp::Listener;

use crate::leases::{command, resets, run};
use crate::{Cache, client_field};

/// What a caller may do. The names with an `X` before them are those of a server that has renamed
/// the command.
const DEEDS: &[&str] = &[
    "SET k v",
    "GET k",
    "INCR watched",
    "NONSENSE",
    "SELECT 5",
    "AUTH other pw",
    "HELLO 3",
    "HELLO 2 SETNAME mine",
    "RESET",
    "MULTI",
    "EXEC",
    "DISCARD",
    "WATCH watched",
    "UNWATCH",
    "CLIENT SETNAME mine",
    "CLIENT TRACKING on",
    "CLIENT NO-EVICT on",
    "EVAL redis.call('SELECT',6) 0",
    "EVAL redis.setresp(3) 0",
    "FCALL wander 0",
    "XCLIENT SETNAME mine",
    "XCLIENT NO-EVICT on",
    "XWATCH watched",
    "XMULTI",
    "XSUBSCRIBE news sport",
    "XSCRIPT DEBUG YES",
];

/// All that the server shows of a connection's state. The `X` is that of the renamed commands.
async fn state(lease: &mut Lease<Redis>, other: &Cache, x: &str) -> String {
    let mut seen = String::new();
    let info = command(&format!("{x}CLIENT INFO"));
    let info: String = info.query_async(&mut **lease).await.unwrap();
    let kept = "name flags db sub psub ssub user redir resp";
    for field in info.split_whitespace() {
        let is_kept = |name| field.split('=').next() == Some(name);
        seen.extend(kept.split(' ').any(is_kept).then(|| format!("{field} ")));
    }
    other.put("INCR watched").await;
    for line in [&format!("{x}MULTI"), "EVAL return(7) 0", "EXEC"] {
        seen += &format!("{:?} ", run(lease, line).await);
    }
    seen
}

#[tokio::test]
async fn after_random_callers_each_next_one_sees_what_a_new_connection_shows() {
    for x in ["", "X"] {
        let mut server = RedisServer::builder().user("other", "pw", "~* &* +@all");
        for name in ["CLIENT", "WATCH", "MULTI", "SUBSCRIBE", "SCRIPT"] {
            if !x.is_empty() {
                server = server.config(&format!("rename-command {name} {x}{name}"));
            }
        }
        let server = server.start();
        let library = "#!lua name=lib\n\
            redis.register_function('wander', function() return redis.call('SELECT', 7) end)";
        server.cli(&["FUNCTION", "LOAD", library]);
        let url = format!("{}/2", server.url());
        let resource = Resource::new(&url).on_connect([format!("{x}CLIENT SETNAME pool")]);
        let other = Cache::single(url).await;
        let unpooled = Cache::new(resource.clone().pooled(false)).await;
        let new = state(&mut unpooled.pool.lease().await.unwrap(), &other, x).await;
        assert!(new.contains("name=pool") && new.contains("db=2"), "{new}");

        let cache = Cache::new(resource.max(1)).await;
        // Valkey 9.1 turns its debugger on for the next script of any connection.
        let server_wide = (server.info("valkey_version")).map(|_| "XSCRIPT DEBUG YES");
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let deeds = (0..random.usize(1..4)).map(|_| DEEDS[random.usize(..DEEDS.len())]);
            let deeds: Vec<_> = deeds.filter(|deed| Some(*deed) != server_wide).collect();
            let path = random.u8(..5);
            act(&cache, &deeds, path).await;
            let next = state(&mut cache.pool.lease().await.unwrap(), &other, x).await;
            assert_eq!(next, new, "seed {seed}: {deeds:?} by path {path}");
        }
    }
}

/// Many deeds are refused, which must leave nothing behind either.
async fn act(cache: &Cache, deeds: &[&str], path: u8) {
    let request = |line: &str| {
        let mut words = line.split(' ');
        Request::new(words.next().unwrap().to_owned()).args(words)
    };
    match path {
        0 => {
            for deed in deeds {
                drop(cache.broker.get("cache", request(deed)).await);
            }
        }
        1 => {
            let mut scope = cache.broker.scope();
            for deed in deeds {
                drop(scope.put("cache", request(deed)).await);
            }
        }
        2 => {
            let mut lease = cache.pool.lease().await.unwrap();
            for deed in deeds {
                drop(run(&mut lease, deed).await);
            }
        }
        _ => {
            let (mut lease, mut all) = (cache.pool.lease().await.unwrap(), redis::pipe());
            for deed in deeds {
                all.add_command(command(deed));
            }
            let sent = all.exec_async(&mut *lease);
            match path {
                3 => drop(sent.await),
                _ => drop(sent.now_or_never()),
            }
        }
    }
}

#[tokio::test]
async fn ordinary_traffic_costs_no_reset() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    for line in ["SET k v", "GET k", "EVAL 'return 1' 0", "XREAD STREAMS s 0"] {
        cache.put(line).await;
    }
    assert_eq!(cache.text("GET k").await, "v");
    assert_eq!((resets(&server), cache.pool.stats().opened), (0, 1));
}

#[tokio::test]
async fn after_an_unlisted_command_the_servers_account_decides_between_a_reset_and_a_close() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let id = cache.id().await;
    // The server calls the first a write, and says nothing of the kind of the second.
    let migrate = format!("MIGRATE 127.0.0.1 {} none 0 1", server.port());
    cache.put(migrate).await;
    assert_eq!((cache.id().await, resets(&server)), (id, 1));
    cache.put("MODULE LIST").await;
    assert_ne!(cache.id().await, id);
}

#[tokio::test]
async fn a_blocking_command_ends_when_it_is_dropped_though_its_lease_goes_on() {
    let server = RedisServer::builder().config("rename-command BRPOP XBRPOP");
    let server = server.start();
    let cache = Cache::single(server.url()).await;
    let blocked = || server.info("blocked_clients").unwrap() == "1";
    for line in ["BLPOP jobs 0", "XBRPOP jobs 0"] {
        let mut lease = cache.pool.lease().await.unwrap();
        tokio::select! {
            _ = run(&mut lease, line) => panic!("it cannot end"),
            () = eventually("it blocks", async || blocked()) => {}
        }
        eventually("it has ended", async || !blocked()).await;
        server.cli(&["RPUSH", "jobs", "one"]);
        let error = run(&mut lease, "PING").await.unwrap_err();
        assert!(error.to_string().contains("abandoned blocking"), "{error}");
        drop(lease);
        assert_eq!(cache.text("LPOP jobs").await, "one");
    }
}

/// A relay to the port in `upstream`. When it is told to, it closes our side of each link and
/// leaves the server's side open.
async fn half_cutting(upstream: Arc<AtomicU16>) -> (Listener, watch::Sender<()>) {
    let cut = watch::Sender::new(());
    let cuts = cut.clone();
    let relay = Listener::start(move |mut peer, _| {
        let (mut cut, port) = (cuts.subscribe(), upstream.load(SeqCst));
        async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::select! {
                ended = tokio::io::copy_bidirectional(&mut peer, &mut server) => ended.map(drop),
                _ = cut.changed() => {
                    drop(peer);
                    std::future::pending().await
                }
            }
        }
    });
    (relay.await, cut)
}

#[tokio::test]
async fn a_session_behind_a_dead_link_is_ended_before_its_place_is_used_again() {
    let server = RedisServer::start();
    let (relay, cut) = half_cutting(Arc::new(server.port().into())).await;
    let cache = Cache::single(format!("redis://127.0.0.1:{}", relay.port())).await;
    let blocked = || server.info("blocked_clients").unwrap() == "1";
    tokio::join!(cache.failed_get("BLPOP jobs 0"), async {
        eventually("it blocks", async || blocked()).await;
        cut.send_replace(());
    });
    cache.put("RPUSH jobs one").await;
    assert_eq!(server.cli(&["LLEN", "jobs"]), "1");
    assert_eq!(client_field(&server, "cmd"), "rpush");
}

#[tokio::test]
async fn a_session_with_the_same_id_on_a_restarted_server_is_left_alone() {
    let (first, second) = (RedisServer::start(), RedisServer::start());
    let upstream = Arc::new(AtomicU16::new(first.port()));
    let (relay, cut) = half_cutting(upstream.clone()).await;
    let cache = Cache::single(format!("redis://127.0.0.1:{}", relay.port())).await;
    let namesake = Cache::single(second.url()).await;
    let id = cache.id().await;
    assert_eq!(namesake.id().await, id);

    upstream.store(second.port(), SeqCst);
    cut.send_replace(());
    cache.put(Request::new("SET k v").idempotent()).await;
    assert_eq!(relay.accepted(), 3);
    assert_eq!(namesake.id().await, id);
}
