//! Brokers in one process, on a real etcd.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::JoinHandle;
use tollgate::fleet::Fleet;
use tollgate::tcp::Tcp;
use tollgate::{Broker, Health, Lease, Pool, Resource, ShareStats};
use tollgate_test_support::etcd::Etcd;
use tollgate_test_support::process::free_port;
use tollgate_test_support::tcp::Listener;
use tollgate_test_support::{PATIENCE, Relay, eventually};

/// A server that counts its connections.
pub struct Counter {
    pub relay: Relay,
    _listener: Listener,
}

impl Counter {
    pub async fn start() -> Self {
        let drain = |mut peer, _| async move {
            tokio::io::copy(&mut peer, &mut tokio::io::sink())
                .await
                .map(drop)
        };
        let listener = Listener::start(drain).await;
        Self {
            relay: Relay::start(listener.port()).await,
            _listener: listener,
        }
    }

    /// A broker with one pool on this server, in a shared budget of `max`.
    pub async fn broker(&self, max: usize, fleet: Fleet) -> Member {
        let resource = Resource::new(format!("tcp://127.0.0.1:{}", self.relay.port()));
        let broker = Broker::builder()
            .adapter(Tcp::default())
            .shared_budget("orders", max, fleet)
            .resource("db", resource.max(100).budget("orders"));
        let broker = broker.start().await.unwrap();
        Member {
            pool: broker.pool("db").await.unwrap(),
            broker,
        }
    }
}

pub struct Member {
    pub broker: Broker,
    pub pool: Pool<Tcp>,
}

impl Member {
    pub fn share(&self) -> ShareStats {
        self.broker.stats().budgets[0].share.clone().unwrap()
    }

    pub async fn has(&self, share: usize) {
        let what = format!("the share is {share}");
        eventually(&what, async || self.share().connections == share).await;
    }

    /// Waits until it says these words of its trouble, and gives all of them.
    pub async fn complains(&self, words: &str) -> String {
        let trouble = || self.share().trouble.filter(|text| text.contains(words));
        let mut said = None;
        let says = async || {
            said = trouble();
            said.is_some()
        };
        eventually(&format!("it says `{words}`"), says).await;
        said.unwrap()
    }

    /// Asks for so many leases at once.
    pub fn take(&self, count: usize) -> JoinHandle<Vec<Lease<Tcp>>> {
        let pool = self.pool.clone();
        tokio::spawn(async move {
            try_join_all((0..count).map(|_| pool.lease().into_future()))
                .await
                .unwrap()
        })
    }

    pub async fn leave(self) {
        self.broker.shutdown(PATIENCE).await.unwrap();
    }
}

fn fleet(etcd: &Etcd) -> Fleet {
    Fleet::new("prod", etcd.urls())
}

fn through(port: u16) -> Fleet {
    Fleet::new("prod", [format!("http://127.0.0.1:{port}")]).share_ttl(Duration::from_secs(3))
}

#[tokio::test]
async fn the_keys_are_those_of_format_1_and_a_clean_exit_frees_them_at_once() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let member = server.broker(10, fleet(&etcd).floor(2)).await;
    let leases = member.take(5).await.unwrap();
    let value = |part| {
        let key = format!("tollgate/prod/orders/{}/{part}", member.share().broker);
        let text = etcd.ctl(&["get", &key, "--print-value-only"]);
        serde_json::from_str::<serde_json::Value>(&text).unwrap()
    };
    assert_eq!(
        value("floor"),
        serde_json::json!({"version": 1, "floor": 2})
    );
    let rest = serde_json::json!({"version": 1, "claim": 3, "want": 3, "max": 10});
    assert_eq!(value("rest"), rest);
    drop(leases);
    member.leave().await;
    assert_eq!((etcd.keys().len(), server.relay.open()), (0, 0));
    assert_eq!(etcd.ctl(&["lease", "list"]), "found 0 leases");
}

#[tokio::test]
async fn a_floor_that_does_not_fit_gets_nothing_and_says_why_until_it_does() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let first = server.broker(4, fleet(&etcd).floor(3)).await;
    first.has(3).await;
    let second = server.broker(4, fleet(&etcd).floor(2)).await;
    let cause = "this broker has no share of the budget `orders`: its `floor` of 2 does not fit: \
                 the fleet's `max` is 4, and other brokers' floors take 3";
    let error = second.pool.ready().await.unwrap_err().to_string();
    assert_eq!(error, format!("db: {cause}"));
    assert_eq!(second.pool.health(), Health::Down(cause.to_owned()));
    assert_eq!(server.relay.accepted(), 0);

    let waiting = second.take(4);
    first.leave().await;
    assert_eq!(waiting.await.unwrap().len(), 4);
}

#[tokio::test]
async fn a_broker_that_never_reached_etcd_gets_nothing_and_names_each_member() {
    let server = Counter::start().await;
    let urls = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let member = server.broker(4, Fleet::new("prod", urls.clone())).await;
    let error = member.pool.ready().await.unwrap_err().to_string();
    for url in urls {
        assert!(
            error.contains(&format!("{url}: Connection refused")),
            "{error}"
        );
    }
    member.leave().await;
    assert_eq!(server.relay.accepted(), 0);
}

#[tokio::test]
async fn a_lease_that_is_not_returned_stays_claimed_and_is_handed_over_once_it_has_closed() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let first = server.broker(10, fleet(&etcd)).await;
    let mut leases = first.take(10).await.unwrap();
    let second = server.broker(10, fleet(&etcd)).await;
    let waiting = second.take(5);
    first.has(5).await;
    second
        .complains("their callers have not returned their leases")
        .await;
    assert_eq!(second.share().connections, 0);
    leases.truncate(8);
    second.has(2).await;
    leases.truncate(5);
    assert_eq!(waiting.await.unwrap().len(), 5);
    assert_eq!(server.relay.peak(), 10);
}

#[tokio::test]
async fn a_share_that_is_too_small_for_min_is_named_until_it_is_large_enough() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let first = server.broker(8, fleet(&etcd).floor(4)).await;
    first.has(4).await;
    let second = server.broker(8, fleet(&etcd)).await;
    second.broker.resize("db", 5, 10).await.unwrap();
    second
        .complains("below the 5 that its pools' minimums need")
        .await;
    first.leave().await;
    eventually("it has its minimum", async || server.relay.open() == 5).await;
    assert_eq!(second.share().trouble, None);
}

#[tokio::test]
async fn the_lowest_max_holds_while_its_broker_is_there() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let first = server.broker(10, fleet(&etcd)).await;
    drop(first.take(10).await.unwrap());
    let second = server.broker(6, fleet(&etcd)).await;
    second.has(1).await;
    assert_eq!(first.share().fleet_max, 6);
    assert!(server.relay.open() <= 5);

    second.broker.set_budget("orders", 8).await.unwrap();
    eventually("8 holds", async || first.share().fleet_max == 8).await;
    second.leave().await;
    assert_eq!(first.take(10).await.unwrap().len(), 10);
}

#[tokio::test]
async fn a_broker_that_is_cut_off_closes_even_its_floor_before_another_gets_it() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let relay = Relay::start(etcd.ports()[0]).await;
    let short = through(relay.port()).floor_ttl(Duration::from_secs(6));
    let first = server.broker(4, short).await;
    drop(first.take(4).await.unwrap());
    relay.stall();
    let second = server.broker(4, fleet(&etcd)).await;
    let waiting = second.take(4);
    first.has(1).await;
    // It asks nothing of etcd for a request.
    first.pool.ready().await.unwrap();
    drop(waiting.await.unwrap());
    assert_eq!((first.share().connections, server.relay.peak()), (0, 4));

    relay.release();
    assert_eq!(first.take(3).await.unwrap().len(), 3);
    assert_eq!(server.relay.peak(), 4);
}

#[tokio::test]
async fn members_that_are_down_or_mute_are_passed_over() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let mute = Relay::start(etcd.ports()[0]).await;
    mute.stall();
    let ports = [free_port(), mute.port(), etcd.ports()[0]];
    let fleet = Fleet::new("prod", ports.map(|port| format!("http://127.0.0.1:{port}")));
    let fleet = fleet.share_ttl(Duration::from_secs(6));
    // Each begins with a member of its own choice.
    let members =
        futures_util::future::join_all((0..12).map(|_| server.broker(40, fleet.clone()))).await;
    for member in &members {
        member.has(1).await;
    }
}

#[tokio::test]
async fn a_watch_whose_revision_was_compacted_begins_again_from_all_keys() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let relay = Relay::start(etcd.ports()[0]).await;
    // Between its read of the keys and its watch, the broker asks for its leases.
    relay.delay(Duration::from_millis(300));
    let slow = Fleet::new("prod", [format!("http://127.0.0.1:{}", relay.port())]);
    let member = server
        .broker(10, slow.share_ttl(Duration::from_secs(30)))
        .await;
    let has_a_lease = async || etcd.ctl(&["lease", "list"]) != "found 0 leases";
    eventually("it has read the keys", has_a_lease).await;

    // Blocking calls: the relay shares this thread, so nothing passes it meanwhile.
    etcd.ctl(&[
        "put",
        "tollgate/prod/orders/other/floor",
        r#"{"version":1,"floor":7}"#,
    ]);
    let reply = etcd.ctl(&["put", "elsewhere", "1", "--write-out=json"]);
    let reply: serde_json::Value = serde_json::from_str(&reply).unwrap();
    etcd.ctl(&["compact", &reply["header"]["revision"].to_string()]);
    relay.delay(Duration::ZERO);

    let _waiting = member.take(10);
    member.has(3).await;
    assert_eq!(member.share().brokers.len(), 2);
    assert_eq!((relay.accepted(), server.relay.peak().max(3)), (1, 3));
}

#[tokio::test]
async fn a_broker_with_an_id_frees_the_floor_that_it_left_and_no_other() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    for broker in ["web-1 0000beef", "web-10 0000beef"] {
        let key = format!("tollgate/prod/orders/{broker}/floor");
        etcd.ctl(&["put", &key, r#"{"version":1,"floor":2}"#]);
    }
    let stranger = server.broker(4, fleet(&etcd)).await;
    let cause = stranger.complains("does not fit").await;
    assert!(
        cause.contains("take 4; dead or cut-off brokers hold 4 of that"),
        "{cause}"
    );
    let heir = server.broker(4, fleet(&etcd).id("web-1")).await;
    heir.has(1).await;
    stranger.has(1).await;
    let silent = heir.share().brokers.into_iter().filter(|one| one.silent);
    assert_eq!(
        Vec::from_iter(silent.map(|one| one.name)),
        ["web-10 0000beef"]
    );
}

#[tokio::test]
async fn a_key_of_a_later_version_stops_all_growth_and_is_named() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let member = server.broker(10, fleet(&etcd)).await;
    drop(member.take(3).await.unwrap());
    let key = "tollgate/prod/orders/future/rest";
    etcd.ctl(&["put", key, r#"{"version":2,"claim":0,"want":0,"max":10}"#]);
    member.complains(key).await;
    let waiting = member.take(5);
    let stored = || member.share().brokers.remove(0);
    eventually("it has stored its want", async || stored().wants == 5).await;
    assert_eq!((stored().share, member.share().connections), (3, 3));
    etcd.ctl(&["del", key]);
    assert_eq!(waiting.await.unwrap().len(), 5);
}

#[tokio::test]
async fn a_watch_is_replaced_now_and_then_and_leaves_none_behind() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let member = server.broker(10, through(etcd.ports()[0])).await;
    let watches = r#"grpc_server_started_total{grpc_method="Watch",grpc_service="etcdserverpb.Watch",grpc_type="bidi_stream"}"#;
    let is_replaced = async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        etcd.metric(watches)[0] > 1.0 && etcd.metric("etcd_debugging_mvcc_watcher_total") == [1.0]
    };
    eventually("it has a second watch, and that alone", is_replaced).await;
    assert_eq!(member.take(10).await.unwrap().len(), 10);
}

#[tokio::test]
async fn an_exit_frees_the_floor_although_etcd_is_away_at_first() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let relay = Relay::start(etcd.ports()[0]).await;
    let member = server.broker(10, through(relay.port())).await;
    member.has(1).await;
    relay.redirect(free_port());
    relay.cut();
    let mend = async {
        let goal = relay.accepted() + 4;
        eventually("it has tried in vain", async || relay.accepted() >= goal).await;
        relay.redirect(etcd.ports()[0]);
    };
    tokio::join!(member.leave(), mend);
    assert_eq!(etcd.keys(), [""; 0]);
}

#[tokio::test]
async fn a_broker_whose_leases_were_revoked_joins_again() {
    let (etcd, server) = (Etcd::start(1), Counter::start().await);
    let member = server.broker(10, through(etcd.ports()[0])).await;
    member.has(1).await;
    let leases = etcd.ctl(&["lease", "list"]);
    assert!(leases.starts_with("found 2 leases"), "{leases}");
    for lease in leases.lines().skip(1) {
        etcd.ctl(&["lease", "revoke", lease]);
    }
    eventually("it is back", async || etcd.keys().len() == 2).await;
    assert_eq!(member.take(10).await.unwrap().len(), 10);
}
