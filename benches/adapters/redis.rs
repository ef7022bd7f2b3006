//! Beside the `redis` crate's multiplexed connection.

use std::hint::black_box;

use tollgate::redis::Redis;
use tollgate::{Request, Resource};
use tollgate_test_support::redis::RedisServer;

use crate::harness::{Bench, broker, drain};

pub async fn run(bench: &Bench<'_>) {
    let server = RedisServer::start();
    let broker = broker(Redis::default(), Resource::new(server.url())).await;
    let client = redis::Client::open(server.url()).unwrap();
    let mut bare = client.get_multiplexed_async_connection().await.unwrap();

    for (size, value) in [("100 B", vec![7u8; 100]), ("64 KiB", vec![7; 64 << 10])] {
        let bare_put = async || {
            let mut set = redis::cmd("SET");
            set.arg("key")
                .arg(&value)
                .exec_async(&mut bare)
                .await
                .unwrap();
        };
        let put = async || {
            let request = Request::new("SET").arg("key").body(value.clone());
            drain(broker.put("redis", request).await).await;
        };
        bench.compare(&format!("put {size}"), bare_put, put).await;

        let bare_get = async || {
            let mut get = redis::cmd("GET");
            black_box::<Vec<u8>>(get.arg("key").query_async(&mut bare).await.unwrap());
        };
        let get = async || {
            drain(broker.get("redis", Request::new("GET").arg("key")).await).await;
        };
        bench.compare(&format!("get {size}"), bare_get, get).await;
    }
}
