//! A SQL type from outside the crate, with a dialect of its own.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use tollgate::adapter::{Address, BoxFuture, ConnectContext, Dialect, Get, Model, ReplyWriter};
use tollgate::flow::{Destination, Flow, Source};
use tollgate::sqlite::Sqlite;
use tollgate::{Adapter, BoxError, Broker, Error, ErrorKind, Record, Request, Resource, Value};

/// A table of ids, whose server refuses a query in any dialect but its own.
#[derive(Clone, Default)]
struct Brackets(Arc<Mutex<Vec<i64>>>);

impl Adapter for Brackets {
    const NAME: &'static str = "brackets";
    const MODEL: Model = Model::Tables(
        Dialect::STANDARD
            .quotes('[', ']')
            .numbered("@p")
            .as_stored("raw "),
    );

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
}

/// The ids that a query asks for, and its limit.
fn understand(query: &Request) -> Option<(RangeInclusive<i64>, usize)> {
    if query.what()
        == "select raw t.[id] as tollgate_0 from event as t where t.[id] is null limit 1"
    {
        return Some((0..=0, 0));
    }
    let start = "select t.*, raw t.[id] as tollgate_0 from event as t where t.[id] is not null";
    let rest = query.what().strip_prefix(start)?;
    let (condition, limit) = rest.split_once(" order by t.[id] limit ")?;
    let ids = match (condition, query.arguments()) {
        ("", []) => i64::MIN..=i64::MAX,
        (" and (t.[id]) > (@p1)", [Value::Int(id)]) => id + 1..=i64::MAX,
        (" and (t.[id]) <= (@p1)", [Value::Int(id)]) => i64::MIN..=*id,
        _ => return None,
    };
    Some((ids, limit.parse().ok()?))
}

impl Get<()> for Brackets {
    fn get<'a>(
        &'a self,
        (): &'a mut (),
        query: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async {
            let (wanted, limit) = understand(query).ok_or_else(|| {
                Error::new(ErrorKind::Request, format!("bad SQL: {}", query.what()))
            })?;
            let ids = self.0.lock().unwrap().clone();
            for id in ids.into_iter().filter(|id| wanted.contains(id)).take(limit) {
                let row = Record::new().with("id", id).with("tollgate_0", id);
                reply.send(row).await;
            }
            Ok(())
        })
    }
}

#[tokio::test]
async fn a_cursor_reads_a_table_in_the_dialect_that_its_adapter_declares() {
    let (table, data) = (Brackets::default(), tempfile::tempdir().unwrap());
    let broker = Broker::builder()
        .adapter(table.clone())
        .adapter(Sqlite::default())
        .resource("theirs", Resource::new("brackets:"))
        .resource("ours", Resource::new("sqlite::memory:").max(1));
    let broker = broker.start().await.unwrap();
    let create = "create table item (id int)";
    broker.put("ours", create).await.unwrap();
    let from = Source::new("theirs", "event").cursor(["id"]);
    let flow = Flow::new("copy", from, Destination::new("ours", "item"));
    let flow = flow.batch(2).exit_if_empty(true).data(data.path());

    for (added, all) in [(1..=5, 1..=5), (6..=7, 1..=7)] {
        table.0.lock().unwrap().extend(added);
        flow.clone().run(&broker).await.unwrap();
        let copied = broker.get("ours", "select id from item").await.unwrap();
        let copied: Vec<(i64,)> = copied.rows().await.unwrap();
        assert_eq!(copied, Vec::from_iter(all.map(|id| (id,))));
    }
}
