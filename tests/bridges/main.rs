//! The bridges, with a manager that notes its calls. `examples/drivers` has them on a real driver.

use std::error::Error as _;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deadpool::managed::{Metrics, RecycleError, RecycleResult};
use tollgate::bb8::{Bb8, Hooks};
use tollgate::deadpool::Deadpool;
use tollgate::{Adapter, Broker, Error, ErrorKind, Pool, Resource, Secret, Settings};
use tollgate_test_support::{PATIENCE, eventually};

/// `KIND` only makes managers of different types.
#[derive(Clone, Default)]
struct Manager<const KIND: u8 = 0> {
    calls: Arc<Mutex<Vec<String>>>,
    refusal: Option<&'static str>,
}

#[derive(Default)]
struct Link {
    number: usize,
    invalid: bool,
    broken: bool,
    setting: bool,
    /// How many abandoned requests are ahead of the next one.
    running: usize,
}

impl Link {
    async fn answer(&self) {
        if self.running > 0 {
            std::future::pending().await
        }
    }
}

impl<const KIND: u8> Manager<KIND> {
    fn cancelling(&self) -> Hooks<Link> {
        let manager = self.clone();
        Hooks::new().cancel(move |link: &mut Link| {
            manager.note(format!("cancel {}", link.number));
            link.running = link.running.saturating_sub(1);
            Box::pin(async { Ok(()) })
        })
    }

    fn hooks(&self) -> Hooks<Link> {
        self.cancelling().reset(|link| {
            Box::pin(async {
                link.answer().await;
                link.setting = false;
                Ok(())
            })
        })
    }

    fn note(&self, call: String) {
        self.calls.lock().unwrap().push(call);
    }

    fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }

    fn open(&self) -> io::Result<Link> {
        self.refusal
            .map_or(Ok(()), |text| Err(io::Error::other(text)))?;
        let number = 1 + self
            .calls()
            .iter()
            .filter(|call| call.starts_with("open"))
            .count();
        self.note(format!("open {number}"));
        Ok(Link {
            number,
            ..Link::default()
        })
    }
}

impl<const KIND: u8> bb8::ManageConnection for Manager<KIND> {
    type Connection = Link;
    type Error = io::Error;

    async fn connect(&self) -> io::Result<Link> {
        self.open()
    }

    async fn is_valid(&self, link: &mut Link) -> io::Result<()> {
        self.note(format!("is_valid {}", link.number));
        link.answer().await;
        match link.invalid {
            true => Err(io::Error::other("invalid")),
            false => Ok(()),
        }
    }

    fn has_broken(&self, link: &mut Link) -> bool {
        link.broken
    }
}

impl deadpool::managed::Manager for Manager {
    type Type = Link;
    type Error = io::Error;

    async fn create(&self) -> io::Result<Link> {
        self.open()
    }

    async fn recycle(&self, link: &mut Link, metrics: &Metrics) -> RecycleResult<io::Error> {
        assert_eq!(metrics.recycled.is_some(), metrics.recycle_count > 0);
        self.note(format!(
            "recycle {} after {}",
            link.number, metrics.recycle_count
        ));
        match link.invalid {
            true => Err(RecycleError::message("lost db://me:marker@host")),
            false => Ok(()),
        }
    }

    fn detach(&self, link: &mut Link) {
        self.note(format!("detach {}", link.number));
    }
}

async fn single<A: Adapter>(resource: Resource) -> (Broker, Pool<A>) {
    let builder = Broker::builder().resource("db", resource.max(1));
    let broker = builder.start().await.unwrap();
    let pool = broker.pool("db").await.unwrap();
    (broker, pool)
}

async fn refusal(resource: Resource) -> Error {
    let broker = Broker::builder().resource("db", resource).start().await;
    broker.unwrap().ready("db").await.unwrap_err()
}

fn refusing(text: &'static str) -> Manager {
    Manager {
        refusal: Some(text),
        ..Manager::default()
    }
}

#[tokio::test]
async fn bb8_validates_before_each_reuse_and_drops_what_has_broken_unasked() {
    let manager = <Manager>::default();
    let (_broker, pool) = single::<Bb8<Manager>>(tollgate::bb8::resource(manager.clone())).await;
    drop(pool.lease().await.unwrap());
    pool.lease().await.unwrap().invalid = true;
    pool.lease().await.unwrap().broken = true;
    assert_eq!(pool.lease().await.unwrap().number, 3);
    assert_eq!(
        manager.calls(),
        ["open 1", "is_valid 1", "is_valid 1", "open 2", "open 3"]
    );
}

#[tokio::test]
async fn the_managers_check_runs_whatever_the_brokers_defaults_say() {
    let (first, second) = (<Manager>::default(), <Manager>::default());
    let broker = Broker::builder()
        .defaults(Settings::new().max(1).ping_after(None))
        .type_defaults("bb8", Settings::new().ping_after(PATIENCE))
        .resource("a", tollgate::bb8::resource(first.clone()))
        .resource("b", tollgate::deadpool::resource(second.clone()));
    let broker = broker.start().await.unwrap();
    let a = broker.pool::<Bb8<Manager>>("a").await.unwrap();
    let b = broker.pool::<Deadpool<Manager>>("b").await.unwrap();
    for _ in 0..2 {
        drop((a.lease().await.unwrap(), b.lease().await.unwrap()));
    }
    assert_eq!(first.calls(), ["open 1", "is_valid 1"]);
    assert_eq!(second.calls(), ["open 1", "recycle 1 after 0"]);
}

#[tokio::test]
async fn a_reset_hook_clears_each_holders_state_and_the_check_still_runs() {
    let manager = <Manager>::default();
    let resource = tollgate::bb8::resource_with_hooks(manager.clone(), Into::into, manager.hooks());
    let (_broker, pool) = single::<Bb8<Manager>>(resource).await;
    let mut first = pool.lease().await.unwrap();
    first.setting = true;
    let (second, ()) = tokio::join!(biased; pool.lease(), async { drop(first) });
    let mut second = second.unwrap();
    assert_eq!((second.number, second.setting), (1, false));
    second.invalid = true;
    let (third, ()) = tokio::join!(biased; pool.lease(), async { drop(second) });
    assert_eq!(third.unwrap().number, 2);
}

#[tokio::test]
async fn a_cancel_hook_ends_each_abandoned_request_though_nobody_comes_next() {
    let manager = <Manager>::default();
    let hooks = manager.hooks();
    let resource = tollgate::deadpool::resource_with_hooks(manager.clone(), Into::into, hooks);
    let (_broker, pool) = single::<Deadpool<Manager>>(resource.ping_timeout(PATIENCE)).await;
    pool.lease().await.unwrap().running = 2;
    let calls = ["open 1", "cancel 1", "cancel 1", "detach 1"];
    eventually("it is closed", async || manager.calls() == calls).await;
}

#[tokio::test]
async fn a_cancel_hook_alone_runs_when_the_check_goes_unanswered() {
    let manager = <Manager>::default();
    let hooks = manager.cancelling();
    let resource = tollgate::bb8::resource_with_hooks(manager.clone(), Into::into, hooks);
    let (_broker, pool) = single::<Bb8<Manager>>(resource.ping_timeout(2 * PATIENCE)).await;
    pool.lease().await.unwrap().running = 1;
    assert_eq!(pool.lease().await.unwrap().number, 2);
    let calls = ["open 1", "is_valid 1", "cancel 1", "is_valid 1", "open 2"];
    assert_eq!(manager.calls(), calls);
}

#[tokio::test]
async fn a_ping_after_of_the_users_own_outranks_the_bridges() {
    let manager = <Manager>::default();
    let resource = tollgate::bb8::resource(manager.clone()).ping_after(None);
    let (_broker, pool) = single::<Bb8<Manager>>(resource).await;
    drop(pool.lease().await.unwrap());
    drop(pool.lease().await.unwrap());
    assert_eq!(manager.calls(), ["open 1"]);
}

#[tokio::test]
async fn deadpool_recycles_between_any_two_holders_and_detaches_each_object_once() {
    let manager = <Manager>::default();
    let resource = tollgate::deadpool::resource(manager.clone());
    let (broker, pool) = single::<Deadpool<Manager>>(resource).await;
    let first = pool.lease().await.unwrap();
    // The second holder is waiting already, so the object is never idle.
    let (second, ()) = tokio::join!(biased; pool.lease(), async { drop(first) });
    second.unwrap().invalid = true;
    pool.lease().await.unwrap().mark_dirty();
    drop(pool.lease().await.unwrap());
    broker.shutdown(PATIENCE).await.unwrap();
    let life_of_first = [
        "open 1",
        "recycle 1 after 0",
        "recycle 1 after 1",
        "detach 1",
    ];
    let others = ["open 2", "detach 2", "open 3", "detach 3"];
    assert_eq!(manager.calls(), [life_of_first, others].concat());
}

#[tokio::test]
async fn one_broker_holds_managers_of_several_types_under_one_name() {
    let broker = Broker::builder()
        .type_defaults("bb8", Settings::new().max(7))
        .resource("a", tollgate::bb8::resource(Manager::<1>::default()))
        .resource("b", tollgate::bb8::resource(Manager::<2>::default()))
        .resource("c", tollgate::bb8::resource(Manager::<2>::default()))
        .adapter(Bb8::<Manager<3>>::default());
    let broker = broker.start().await.unwrap();
    let old = broker.pool::<Bb8<Manager<1>>>("a").await.unwrap();
    old.ready().await.unwrap();
    for name in ["b", "c"] {
        let pool = broker.pool::<Bb8<Manager<2>>>(name).await.unwrap();
        assert_eq!(
            (pool.lease().await.unwrap().number, pool.stats().max),
            (1, 7)
        );
    }
    let error = broker
        .pool::<Bb8<Manager<2>>>("a")
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("its `bb8` adapter is not") && error.contains("Manager<2>"),
        "{error}"
    );

    let third = tollgate::bb8::resource(Manager::<3>::default());
    let error = broker.update("a", third.clone()).await.unwrap_err();
    assert!(error.to_string().contains("another Rust type"), "{error}");
    broker.remove("a").await.unwrap();
    broker.add("a", third).await.unwrap();
    let new = broker.pool::<Bb8<Manager<3>>>("a").await.unwrap();
    new.ready().await.unwrap();

    let unknown = tollgate::bb8::resource(Manager::<4>::default());
    let error = broker.add("d", unknown).await.unwrap_err();
    assert!(
        error.to_string().contains("`BrokerBuilder::adapter`"),
        "{error}"
    );
}

#[tokio::test]
async fn an_update_swaps_the_manager() {
    let (old, new) = (<Manager>::default(), <Manager>::default());
    let resource = tollgate::deadpool::resource(old.clone());
    let (broker, pool) = single::<Deadpool<Manager>>(resource).await;
    drop(pool.lease().await.unwrap());
    let update = tollgate::deadpool::resource(new.clone()).max(1);
    broker.update("db", update).await.unwrap();
    broker.shutdown(PATIENCE).await.unwrap();
    assert_eq!(old.calls(), ["open 1", "detach 1"]);
    assert_eq!(new.calls()[0], "open 1");
}

#[tokio::test]
async fn a_password_that_a_manager_quotes_is_blanked() {
    for (quoted, shown) in [
        (
            "bad URL db://me:marker@host/x",
            "bad URL db://me:***@host/x",
        ),
        (
            "db://:mar@k/er marker@host refused",
            "db://:***@host refused",
        ),
        ("db://me:password=marker@host", "db://me:***"),
        ("db://me:marker-password=x@host", "db://me:***"),
        (
            "in `host=h Password='a marker'`\nnext",
            "in `host=h Password=***\nnext",
        ),
        ("Server=h;PWD=marker;", "Server=h;PWD=***"),
        (
            "Config { password: Some(\"marker\") }",
            "Config { password: Some(***",
        ),
    ] {
        for resource in [tollgate::bb8::resource, tollgate::deadpool::resource] {
            let error = refusal(resource(refusing(quoted))).await;
            assert!(error.to_string().contains(shown), "{error}");
            assert!(
                !error.to_string().contains("marker") && error.source().is_none(),
                "{error}"
            );
        }
    }
    let manager = <Manager>::default();
    let resource = tollgate::deadpool::resource(manager).ping_after(None);
    let (broker, pool) = single::<Deadpool<Manager>>(resource).await;
    pool.lease().await.unwrap().invalid = true;
    let error = broker.ping("db").await.unwrap_err();
    assert_eq!(error.to_string(), "db: lost db://me:***@host");
}

#[tokio::test]
async fn an_error_without_a_password_keeps_its_text_and_its_source() {
    let text = "db://host:1/x: password authentication failed";
    let error = refusal(tollgate::bb8::resource(refusing(text))).await;
    assert!(error.to_string().contains(text), "{error}");
    assert_eq!(error.kind(), ErrorKind::Connection);
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    assert!(causes.any(|cause| cause.is::<io::Error>()));
}

#[tokio::test]
async fn an_error_converted_to_authentication_fails_a_lease_at_once() {
    let convert = |error| Error::from_source(ErrorKind::Authentication, error).into();
    let resource = tollgate::bb8::resource_with(refusing("no: password=marker"), convert);
    let resource = resource
        .wait_timeout(Duration::from_secs(3600))
        .breaker_after(None);
    let (_broker, pool) = single::<Bb8<Manager>>(resource).await;
    let error = pool.lease().timeout(PATIENCE).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication);
    assert!(!error.to_string().contains("marker"), "{error}");
}

#[tokio::test]
async fn a_password_that_the_manager_would_never_see_is_refused() {
    let resource = tollgate::bb8::resource(<Manager>::default());
    let error = refusal(resource.password(Secret::fixed("marker"))).await;
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert!(error.to_string().contains("its own credentials"), "{error}");
}
