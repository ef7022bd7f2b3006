//! The conformance kit.

use std::cell::RefCell;

use tollgate::conformance::Kit;
use tollgate::redis::Redis;
use tollgate::{Item, Request, Resource};
use tollgate_test_support::redis::RedisServer;

#[tokio::test]
async fn the_adapter_conforms() {
    let server = RefCell::new(RedisServer::builder().password("right-word").start());
    let port = server.borrow().port();
    let with = |password| Resource::new(format!("redis://:{password}@127.0.0.1:{port}"));

    Kit::new(Redis::default(), with("right-word"))
        .get(
            async |n| Request::new("ECHO").arg(n),
            |n, reply| reply == [Item::Bytes(n.to_string().into())],
        )
        .put(
            async |n| Request::new("SET").arg(n).body("here"),
            async |n| server.borrow().cli(&["GET", &n.to_string()]) == "here",
        )
        .dirty(
            async |client| Ok(redis::cmd("SELECT").arg(3).exec_async(client).await?),
            async |client| {
                let info: String = redis::cmd("CLIENT").arg("INFO").query_async(client).await?;
                Ok(info.contains(" db=0 "))
            },
        )
        .restart(async || server.borrow_mut().restart())
        .connections(async || server.borrow().clients().len())
        .wrong_password(with("wrong-word"), "wrong-word")
        .run()
        .await
        .unwrap();
}
