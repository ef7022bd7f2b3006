//! A queue and a SQLite table in one scope.

use tollgate::{Bursts, Record, Settle, Value};

use crate::*;

/// With the resource `orders`, which has the table `item`.
async fn rig() -> (Rig, tempfile::TempDir) {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let url = format!("sqlite://{}/orders.db?mode=rwc", folder.path().display());
    rig.broker.add("orders", Resource::new(url)).await.unwrap();
    let create = "create table item (id integer primary key, price text)";
    rig.broker.put("orders", create).await.unwrap();
    (rig, folder)
}

async fn rows(rig: &Rig) -> Vec<Record> {
    let reply = rig.broker.get("orders", "select * from item order by id");
    reply.await.unwrap().records().await.unwrap()
}

fn jobs(ids: &[i64]) -> Vec<String> {
    ids.iter().map(|id| format!(r#"{{"id":{id}}}"#)).collect()
}

#[tokio::test]
async fn a_job_leaves_its_queue_only_when_the_table_holds_it() {
    let (rig, _folder) = rig().await;
    rig.publish(&jobs(&[7])).await;
    for (ending, stored) in [("rollback", 0), ("drop", 0), ("commit", 1)] {
        let mut scope = rig.broker.scope();
        let job = scope.get("mq", rig.request()).await.unwrap();
        let request = Request::new("item").body(job);
        scope.put("orders", request).await.unwrap();
        assert_eq!((rig.ready().await, rows(&rig).await.len()), (0, 0));
        match ending {
            "rollback" => scope.rollback().await.unwrap(),
            "commit" => scope.commit().await.unwrap(),
            _ => drop(scope),
        }
        rig.until_ready(1 - stored).await;
        assert_eq!(rows(&rig).await.len(), stored as usize, "{ending}");
    }
    assert_eq!(rig.left().await, [""; 0]);
}

#[tokio::test]
async fn a_row_that_the_table_refuses_gives_back_the_jobs_that_are_not_settled() {
    // With `Request` the second burst is acknowledged before the table sees it.
    for (settle, stored, taken) in [
        (Settle::Request, 2, 4),
        (Settle::Burst, 2, 2),
        (Settle::Scope, 0, 0),
    ] {
        let (rig, _folder) = rig().await;
        let all = jobs(&[1, 2, 3, 3, 5]);
        rig.publish(&all).await;
        let mut scope = rig.broker.scope().settle(settle);
        let mut bursts = Bursts::new("mq", rig.request(), 2);
        let error = loop {
            let burst = scope.next_burst(&mut bursts).await.unwrap().unwrap();
            if let Err(error) = scope.put("orders", Request::new("item").body(burst)).await {
                break error;
            }
        };
        assert_error(&error, ErrorKind::Request, "UNIQUE");
        drop(scope);
        assert_eq!(rows(&rig).await.len(), stored, "{settle:?}");
        assert_eq!(rig.left().await, all[taken..], "{settle:?}");
    }
}

#[tokio::test]
async fn every_digit_survives_json_a_queue_and_a_table() {
    let (rig, _folder) = rig().await;
    let json = r#"{"id":9007199254740993,"price":12345678901234567890.123456789}"#;
    let Ok(Value::Record(record)) = Value::from_json(json) else {
        panic!("not a record");
    };
    let expected = r#"{"id":9007199254740993,"price":"12345678901234567890.123456789"}"#;
    // As another program would write it, and as a put does.
    for body in [Item::from(Message::new(json)), record.into()] {
        rig.put(rig.request().body(vec![body])).await;
        let mut scope = rig.broker.scope();
        let job = scope.get("mq", rig.request()).await.unwrap();
        let request = Request::new("item").body(job);
        scope.put("orders", request).await.unwrap();
        scope.commit().await.unwrap();

        rig.put(rig.request().body(rows(&rig).await)).await;
        assert_eq!(rig.drain(&rig.queue).await, [expected]);
        rig.broker.put("orders", "delete from item").await.unwrap();
    }
}
