//! From a target to its pool.

use tokio::time::sleep;

use super::fake::{Fake, Link};
use super::rig::*;
use crate::adapter::{Address, ConnectContext};
use crate::{Adapter, BoxError, Broker, ErrorKind, Resource, Settings};

/// The id of the connection that serves a get from `target`.
async fn served_by(broker: &Broker, target: &str) -> String {
    let reply = broker.get(target, "read").await.unwrap();
    String::from_utf8(reply.bytes().await.unwrap()).unwrap()
}

fn pool_names(broker: &Broker) -> Vec<String> {
    broker
        .stats()
        .pools()
        .map(|pool| pool.name.clone())
        .collect()
}

/// An adapter with only the three required methods.
struct Minimal(Fake);

impl Adapter for Minimal {
    const NAME: &'static str = "minimal";
    type Params = (String, String);
    type Connection = Link;

    fn parse(&self, _: &Address<'_>) -> Result<Self::Params, BoxError> {
        Ok(Default::default())
    }

    async fn connect(&self, context: &ConnectContext<'_, Self::Params>) -> Result<Link, BoxError> {
        self.0.connect(context).await
    }

    async fn ping(&self, link: &mut Link) -> Result<(), BoxError> {
        self.0.ping(link).await
    }
}

#[tokio::test(start_paused = true)]
async fn urls_with_equal_params_share_a_pool_however_they_are_spelt() {
    let rig = Rig::start(db()).await;
    let slashes = (0..12).map(|count| format!("fake://host{}", "/".repeat(count)));
    for url in slashes.chain(["FAKE://HOST".into(), " fake://Host/ ".into()]) {
        assert_eq!(served_by(&rig.broker, &url).await, "1");
    }
    assert_eq!(pool_names(&rig.broker), ["db", "fake://host"]);
}

#[tokio::test(start_paused = true)]
async fn neither_other_credentials_nor_a_named_resource_share_it() {
    let rig = Rig::start(db()).await;
    let targets = ["db", "fake://db", "fake://a:one@db", "fake://a:two@db"];
    for (target, id) in targets
        .into_iter()
        .zip(["1", "2", "3", "4"])
        .cycle()
        .take(8)
    {
        assert_eq!(served_by(&rig.broker, target).await, id);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_target_is_explained() {
    let builder = builder(&Fake::default()).adapter(Minimal(Fake::default()));
    let broker = builder.resource("orders", db()).start().await.unwrap();
    for (target, message) in [
        (
            "ordres",
            "no resource is named `ordres`; did you mean `orders`?",
        ),
        (
            "mysql://db",
            "no adapter takes `mysql:` URLs: the broker has fake, minimal",
        ),
        ("minimal:", "minimal:: its type is `minimal`, not `fake`"),
    ] {
        let error = broker.pool::<Fake>(target).await.unwrap_err();
        assert_eq!(
            (error.kind(), &*error.to_string()),
            (ErrorKind::UnknownTarget, message)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn three_methods_make_an_adapter_for_leases_but_not_for_gets() {
    let builder = Broker::builder().adapter(Minimal(Fake::default()));
    let broker = builder
        .resource("m", Resource::new("minimal:").max(1))
        .start()
        .await
        .unwrap();
    let pool = broker.pool::<Minimal>("m").await.unwrap();
    pool.lease().await.unwrap().mark_dirty();
    assert_eq!(pool.lease().await.unwrap().id, 2);
    assert_eq!(
        broker.get("m", "read").await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[tokio::test(start_paused = true)]
async fn the_pool_of_a_url_goes_away_when_unused_and_comes_back_on_demand() {
    let server = Fake::default();
    let builder = builder(&server).defaults(Settings::new().min(1).idle_timeout(MINUTE));
    let broker = builder.start().await.unwrap();
    let _handle = broker.pool::<Fake>("fake://handle").await.unwrap();
    let _lease = broker
        .pool::<Fake>("fake://lease")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    for _ in 0..3 {
        assert_eq!(served_by(&broker, "fake://used").await, "3");
        sleep(50 * SECOND).await;
    }
    sleep(20 * SECOND).await;
    assert_eq!(pool_names(&broker), ["fake://handle", "fake://lease"]);
    assert_eq!(
        (server.open(), actors(&broker, POOLS).len()),
        (vec![1, 2], 2)
    );
    assert_eq!(served_by(&broker, "fake://used").await, "4");
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_a_new_url_displaces_an_unused_pool_or_is_refused() {
    let broker = builder(&Fake::default())
        .max_direct_pools(2)
        .start()
        .await
        .unwrap();
    for url in ["fake://a", "fake://b", "fake://a", "fake://c"] {
        served_by(&broker, url).await;
        sleep(SECOND).await;
    }
    assert_eq!(pool_names(&broker), ["fake://a", "fake://c"]);

    let _handles = (
        broker.pool::<Fake>("fake://a").await,
        broker.pool::<Fake>("fake://c").await,
    );
    let error = broker.get("fake://d", "read").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert!(
        error.to_string().contains("`max_direct_pools` is 2"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_a_resource_brings_serves_that_resource_alone() {
    let servers: [Fake; 3] = Default::default();
    let own = |nth: usize| {
        Resource::with_adapter(servers[nth].clone(), (String::new(), format!("own{nth}")))
    };
    let builder = builder(&servers[0]).resource("first", own(1));
    let builder = builder.resource("db", db()).resource("second", own(2));
    let broker = builder.start().await.unwrap();
    broker.update("second", own(2)).await.unwrap();
    for target in ["first", "db", "second", "fake://direct"] {
        broker.ready(target).await.unwrap();
    }
    let hosts = |server: &Fake| Vec::from_iter(server.books().open.values().cloned());
    let expected = [vec!["db", "direct"], vec!["own1"], vec!["own2"]];
    assert_eq!(servers.each_ref().map(hosts), expected);
    broker.shutdown(MINUTE).await.unwrap();
    servers.iter().for_each(Fake::assert_wound_up);
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_a_resource_brings_takes_no_scheme() {
    let own = Resource::with_adapter(Rival, ());
    let builder = builder(&Fake::default()).resource("own", own.clone());
    let broker = builder.resource("db", db()).start().await.unwrap();
    for target in ["db", "fake://direct"] {
        broker.pool::<Fake>(target).await.unwrap();
    }
    broker.add("later", own).await.unwrap();
    for target in ["own", "later"] {
        broker.pool::<Rival>(target).await.unwrap();
    }
    let error = broker.ready("rival://direct").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTarget);
}

/// Claims the fake's scheme.
struct Rival;

impl Adapter for Rival {
    const NAME: &'static str = "rival";
    const SCHEMES: &'static [&'static str] = &["rival", "fake"];
    type Params = ();
    type Connection = ();

    fn parse(&self, _: &Address<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn connect(&self, _: &ConnectContext<'_, ()>) -> Result<(), BoxError> {
        Ok(())
    }

    async fn ping(&self, (): &mut ()) -> Result<(), BoxError> {
        Ok(())
    }
}
