//! What a lease's holder can do, and what the next one finds.

use crate::*;

#[tokio::test]
async fn a_lease_declares_a_durable_queue_any_number_of_times() {
    let (rig, name) = (Rig::new().await, fresh_name());
    let mut lease = rig.pool.lease().await.unwrap();
    lease.declare_queue(&name).await.unwrap();
    lease.declare_queue(&name).await.unwrap();
    // It is refused if it differs from the durable queue that the rig has declared.
    lease.declare_queue(&rig.queue).await.unwrap();
    let limited = rig.declare(&[("x-max-length", 1.into())]).await;
    let error = lease.declare_queue(&limited).await.unwrap_err();
    assert_error(&error, ErrorKind::Request, "x-max-length");
    drop(lease);
    rig.put(Request::new(name.clone()).body("x")).await;
    assert_eq!(rig.drain(&name).await, ["x"]);
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn the_channel_of_a_lease_ends_with_it_and_gives_its_messages_back() {
    let rig = Rig::new().await;
    rig.publish(&["a"]).await;
    let mut lease = rig.pool.lease().await.unwrap();
    let channel = lease.channel().await.unwrap().clone();
    let got = channel.basic_get(rig.queue.as_str().into(), Default::default());
    assert_eq!(got.await.unwrap().unwrap().data, b"a");
    drop(lease);
    rig.until_ready(1).await;
    assert_eq!(bodies(&rig.get(rig.request()).await), ["a"]);
    assert!(!channel.status().connected());
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn a_channel_that_the_server_closed_is_replaced_and_costs_a_scope_none_of_its_reads() {
    let rig = Rig::new().await;
    rig.publish(&["a"]).await;
    let mut scope = rig.broker.scope();
    let job = scope.get("mq", rig.request()).await.unwrap();
    job.bytes().await.unwrap();
    let connection = scope.connection::<Amqp>("mq").await.unwrap();
    for (queue, exists) in [("missing", false), (&rig.queue, true)] {
        let channel = connection.channel().await.unwrap();
        let got = channel.basic_get(queue.into(), Default::default()).await;
        match exists {
            true => assert!(got.unwrap().is_none(), "the scope holds the message"),
            false => assert!(got.unwrap_err().to_string().contains("no queue 'missing'")),
        }
    }
    scope.commit().await.unwrap();
    assert_eq!(rig.left().await, [""; 0]);
}

#[tokio::test]
async fn a_hook_declares_what_the_resource_needs() {
    let rig = Rig::with(|url| {
        Resource::new(url).after_connect::<Amqp>(|connection| {
            Box::pin(async move {
                connection.channel().await?;
                Ok(connection.declare_queue("from-the-hook").await?)
            })
        })
    })
    .await;
    rig.put(Request::new("from-the-hook").body("x")).await;
    assert_eq!(rig.drain("from-the-hook").await, ["x"]);
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn a_holders_exclusive_queue_ends_with_its_lease_and_a_hooks_does_not() {
    async fn declare(
        connection: &mut tollgate::amqp::Connection,
        name: &str,
    ) -> tollgate::Result<()> {
        let options = QueueDeclareOptions {
            exclusive: true,
            ..Default::default()
        };
        let channel = connection.channel().await?;
        channel
            .queue_declare(name.into(), options, table(&[]))
            .await
            .unwrap();
        Ok(())
    }
    let rig = Rig::with(|url| {
        Resource::new(url)
            .after_connect::<Amqp>(|on| Box::pin(async { Ok(declare(on, "").await?) }))
    })
    .await;
    rig.pool.lease().await.unwrap().channel().await.unwrap();
    rig.assert_connection_kept().await;

    let name = fresh_name();
    declare(&mut rig.pool.lease().await.unwrap(), &name)
        .await
        .unwrap();
    let error = rig.failed_get(Request::new(name)).await;
    assert_eq!(error.kind(), ErrorKind::Request, "{error}");
    assert_eq!(rig.pool.stats().opened, 2);
}
