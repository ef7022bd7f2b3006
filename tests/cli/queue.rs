//! Messages through a real RabbitMQ. It is slow to start, so one test has all the steps.

use std::fs::File;

use serde_json::{Value, json};
use tollgate::amqp::Amqp;
use tollgate::{Broker, Resource};
use tollgate_test_support::amqp::AmqpServer;
use tollgate_test_support::eventually;

use crate::folder::{Folder, Ran};

#[tokio::test]
async fn a_queue_gives_up_its_messages_only_once_they_are_on_stdout() {
    let (server, folder) = (AmqpServer::shared(), Folder::new());
    let url = server.url();
    let builder = Broker::builder().adapter(Amqp::default());
    let broker = builder.resource("mq", Resource::new(&url)).start().await;
    let pool = broker.unwrap().pool::<Amqp>("mq").await.unwrap();
    let mut lease = pool.lease().await.unwrap();
    lease.declare_queue("jobs").await.unwrap();
    let channel = lease.channel().await.unwrap();
    let command =
        |verb: &str, options: &[&str]| folder.command(&[&[verb, &*url, "jobs"], options].concat());
    let run = |verb: &str, options: &[&str]| Ran::of(&mut command(verb, options));
    let queue = async || {
        let passive = lapin::options::QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let found = channel.queue_declare("jobs".into(), passive, Default::default());
        found.await.unwrap()
    };

    let empty = run("get", &[]);
    assert_eq!((&*empty.done(), &*empty.stderr), ("", "(no message)\n"));

    folder.write("a.csv", "id\n1\n2\n");
    folder.write("b.csv", b"\xff\r\n");
    run("put", &["--from", "a.csv", "--meta", "tenant=a=b"]).done();
    run("put", &["--from", "b.csv", "--format", "bytes"]).done();

    let full = File::create("/dev/full").unwrap();
    Ran::of(command("get", &["--batch", "9"]).stdout(full)).failed(1, "cannot write the output");
    eventually("their return", async || queue().await.message_count() == 3).await;

    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    Ran::of(command("get", &[]).stdout(closed)).done();
    eventually("its return", async || queue().await.message_count() == 3).await;

    assert_eq!(run("get", &[]).done(), r#"{"id":"1"}"#);
    let batch = run("get", &["--batch", "9"]).done();
    let seen = |line| {
        let one: Value = serde_json::from_str(line).unwrap();
        json!([one["encoding"], one["body"], one["meta"]["tenant"]])
    };
    assert_eq!(
        batch.lines().map(seen).collect::<Value>(),
        json!([["utf-8", r#"{"id":"2"}"#, "a=b"], ["base64", "/w0K", null]])
    );

    let waiting = command("get", &["--wait", "10m"]).spawn().unwrap();
    eventually("the get", async || queue().await.consumer_count() == 1).await;
    run("put", &["--from", "a.csv", "--format", "bytes"]).done();
    assert_eq!(Ran::after(waiting).done(), "id\n1\n2\n");
    assert_eq!(run("get", &[]).done(), "");
}
