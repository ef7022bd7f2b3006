//! The conformance kit.

use std::cell::RefCell;

use redis::cmd;
use tollgate::conformance::Kit;
use tollgate::redis::Redis;
use tollgate::{Item, Request, Resource};
use tollgate_test_support::redis::RedisServer;

#[tokio::test]
async fn the_adapter_conforms() {
    let server = RefCell::new(RedisServer::builder().password("right-word").start());
    let port = server.borrow().port();
    let with = |password| Resource::new(format!("redis://:{password}@127.0.0.1:{port}"));
    let is_blocked = async || server.borrow().info("blocked_clients").unwrap() != "0";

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
            async |client| Ok(cmd("SELECT").arg(3).exec_async(client).await?),
            async |client| {
                let info: String = cmd("CLIENT").arg("INFO").query_async(client).await?;
                Ok(info.contains(" db=0 "))
            },
        )
        .through_lease(
            async |client, n| Ok(cmd("ECHO").arg(n).query_async::<i64>(client).await? == n),
            async |client| Ok(cmd("INCRBY").arg("k").arg("x").exec_async(client).await?),
        )
        .slow(
            async |client| Ok(cmd("BLPOP").arg("k").arg(0).exec_async(client).await?),
            is_blocked,
        )
        .slow_get(async || Request::new("BLPOP k 0"), is_blocked)
        .restart(async || server.borrow_mut().restart())
        .connections(async || server.borrow().clients().len())
        .wrong_password(with("wrong-word"), "wrong-word")
        .run()
        .await
        .unwrap();
}
