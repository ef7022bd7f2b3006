//! The broker under real tower layers.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tollgate_actors::adapter::{Address, BoxFuture, ConnectContext, Get, Put, ReplyWriter};
use tollgate_actors::{Adapter, BoxError, Broker, Call, ErrorKind, Request, Resource};
use tower::timeout::error::Elapsed;
use tower::{Service, ServiceBuilder, ServiceExt};

const SECOND: Duration = Duration::from_secs(1);

/// Takes as many seconds as a request says, and answers with the name of the operation.
struct Slow;

impl Adapter for Slow {
    const NAME: &'static str = "slow";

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

    fn as_get(&self) -> Option<&dyn Get<()>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<()>> {
        Some(self)
    }
}

async fn answer(name: &str, request: &Request, reply: &ReplyWriter) -> Result<(), BoxError> {
    sleep(SECOND * request.what().parse::<u32>()?).await;
    reply.send(name.as_bytes().to_vec()).await;
    Ok(())
}

impl Get<()> for Slow {
    fn get<'a>(
        &'a self,
        (): &'a mut (),
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(answer("get", request, reply))
    }
}

impl Put<()> for Slow {
    fn put<'a>(
        &'a self,
        (): &'a mut (),
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(answer("put", request, reply))
    }
}

async fn broker() -> Broker {
    let builder = Broker::builder().adapter(Slow);
    let builder = builder.resource("one", Resource::new("slow://a").max(1));
    let builder = builder.resource("ten", Resource::new("slow://b").max(10));
    builder.start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_call_is_a_get_or_a_put_with_the_brokers_own_errors() {
    let broker = broker().await;
    for (call, answer) in [
        (Call::get("one", "0"), "get"),
        (Call::put("one", "0"), "put"),
    ] {
        let reply = broker.clone().oneshot(call).await.unwrap();
        assert_eq!(reply.bytes().await.unwrap(), answer.as_bytes());
    }
    let error = broker.oneshot(Call::get("two", "0")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTarget);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_layer_ends_a_call_and_loses_no_connection() {
    let service = ServiceBuilder::new()
        .timeout(SECOND)
        .service(broker().await);
    let slow = service.clone().oneshot(Call::get("one", "5")).await;
    assert!(slow.unwrap_err().is::<Elapsed>());
    let reply = service.oneshot(Call::put("one", "0")).await.unwrap();
    assert_eq!(reply.bytes().await.unwrap(), b"put");
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_bounds_the_connections_in_use() {
    let (broker, began) = (broker().await, Instant::now());
    let service = ServiceBuilder::new()
        .concurrency_limit(2)
        .service(broker.clone());
    let calls = (0..6).map(|_| tokio::spawn(service.clone().oneshot(Call::get("ten", "10"))));
    for call in Vec::from_iter(calls) {
        call.await.unwrap().unwrap();
    }
    assert_eq!(began.elapsed().as_secs(), 30);
    assert_eq!(broker.stats().pool("ten").unwrap().peak, 2);
}

#[tokio::test(start_paused = true)]
async fn it_is_ready_while_a_pool_is_full_and_fails_once_stopped() {
    let mut broker = broker().await;
    let lease = broker
        .pool::<Slow>("one")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    let service = ServiceExt::ready(&mut broker)
        .now_or_never()
        .unwrap()
        .unwrap();
    service.call(Call::get("ten", "0")).await.unwrap();
    drop(lease);
    broker.shutdown(SECOND).await.unwrap();
    let error = ServiceExt::ready(&mut broker).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn statistics_name_the_line_that_made_the_call() {
    let mut broker = broker().await;
    let (call, line) = (Call::get("one", "10"), line!());
    tokio::spawn(broker.call(call));
    sleep(SECOND).await;
    let stats = broker.stats();
    let holder = stats.pool("one").unwrap().connections[0].holder.clone();
    assert!(
        holder
            .unwrap()
            .site
            .contains(&format!("tests/service.rs:{line}"))
    );
}

#[test]
fn a_call_shows_no_password() {
    let call = Call::get("slow://me:marker@a", "marker");
    assert!(!format!("{call:?}").contains("marker"));
}
