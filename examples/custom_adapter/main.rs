//! An adapter for a protocol of your own: here a server that counts names, started in this process.
//!
//! ```text
//! cargo run --example custom_adapter
//! ```
//!
//! `adapter.rs` is the part to learn from.

mod adapter;
mod server;

use std::io::Write;
use std::time::Duration;

use futures_util::future::try_join_all;
use tollgate::{BoxError, Broker, Resource};

use self::adapter::Counter;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tour(&mut std::io::stdout()).await
}

async fn tour(out: &mut impl Write) -> Result<(), BoxError> {
    let url = server::start().await?.url;
    let builder = Broker::builder().adapter(Counter);
    let builder = builder.resource("visits", Resource::new(url).max(4));
    let broker = builder.start().await?;

    // A hundred callers share four connections. A lease derefs to the adapter's own client.
    let visits = broker.pool::<Counter>("visits").await?;
    let visit = async |_| visits.lease().await?.call("ADD home").await;
    try_join_all((0..100).map(visit)).await?;

    // A get needs no knowledge of the adapter.
    let records = broker.get("visits", "home").await?.records().await?;
    writeln!(out, "after 100 visits: {:?}", records[0])?;

    // The server hangs up on one caller, and the next gets a connection that works.
    let hung_up = visits.lease().await?.call("QUIT").await;
    writeln!(out, "QUIT: {}", hung_up.unwrap_or_else(|e| e.to_string()))?;
    writeln!(out, "the next visit is number {}", visit(0).await?)?;

    broker.shutdown(Duration::from_secs(5)).await?;
    let stats = visits.stats();
    let (leases, broken) = (stats.leases, stats.closed["broken"]);
    Ok(writeln!(
        out,
        "{leases} leases, {broken} broken connection"
    )?)
}

#[cfg(test)]
mod tests {
    use tollgate::conformance::{Check, Kit};
    use tollgate::{ErrorKind, Item, Record, Request, Settings};

    use super::*;

    async fn start() -> Broker {
        let url = server::start().await.unwrap().url;
        let builder = Broker::builder().adapter(Counter);
        let builder = builder.resource("one", Resource::new(url).max(1).ping_after(None));
        builder.start().await.unwrap()
    }

    #[tokio::test]
    async fn the_tour_prints_what_the_server_counted() {
        let mut out = Vec::new();
        tour(&mut out).await.unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "after 100 visits: {\"count\": Int(100)}\n\
             QUIT: the reply has no end\n\
             the next visit is number 101\n\
             103 leases, 1 broken connection\n"
        );
    }

    #[tokio::test]
    async fn the_adapter_conforms() {
        let server = server::start().await.unwrap();
        let other = Broker::builder().defaults(Settings::new().pooled(false));
        let other = other.adapter(Counter).start().await.unwrap();
        let other = other.pool::<Counter>(&server.url).await.unwrap();
        // Counts the name `n` up to the last digit of `n`, so that neighbours differ.
        let count_up = async |n: i64| {
            let mut client = other.lease().await.unwrap();
            for _ in 0..n % 10 {
                client.call(&format!("ADD {n}")).await.unwrap();
            }
            Request::new(n.to_string())
        };
        let hang_up = async || {
            server.connections.send_replace(());
            server.connections.closed().await;
        };
        Kit::new(Counter, Resource::new(&server.url))
            .get(count_up, |n, reply| {
                reply == [Item::from(Record::new().with("count", n % 10))]
            })
            .through_lease(
                async |client, n| {
                    let command = format!("GET {}", count_up(n).await.what());
                    Ok(client.call(&command).await? == (n % 10).to_string())
                },
                async |client| client.call("QUIT").await.map(drop),
            )
            .restart(hang_up)
            .connections(async || server.connections.receiver_count())
            .waive(Check::Reset, "a session has no state")
            .waive(Check::WrongPassword, "the protocol has no login")
            .run()
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn a_name_cannot_carry_a_second_command() {
        let broker = start().await;
        let error = broker.get("one", "a\nADD a").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Request);
        let reply = broker.get("one", "a").await.unwrap();
        assert_eq!(reply.rows::<(i64,)>().await.unwrap(), [(0,)]);
    }
}
