//! One flow's rows in the destination's table `tollgate_checkpoints`.

use crate::adapter::Dialect;
use crate::flow::id::Id;
use crate::flow::refused;
use crate::flow::sink::Sink;
use crate::flow::waits::may_pass;
use crate::{Broker, Cause, Reply, Request, Result, Scope, Value};

const NAME: &str = "tollgate_checkpoints";

#[derive(Clone)]
pub(super) struct Table {
    resource: String,
    dialect: Dialect,
    name: String,
    flow: String,
    source: String,
}

impl Table {
    /// Finds the table, or creates it: beside the destination's, where the flow is likeliest to
    /// have the right, or else in the default schema.
    pub(super) async fn open(
        broker: &Broker,
        to: &Sink,
        dialect: Dialect,
        (flow, source): (&str, Id),
    ) -> Result<Self> {
        let resource = &to.end.resource;
        let beside = to.schema().map(|schema| format!("{schema}.{NAME}"));
        let names = Vec::from_iter(beside.into_iter().chain([NAME.to_owned()]));
        let table = |name: &String| Self {
            resource: resource.clone(),
            dialect,
            name: name.clone(),
            flow: flow.to_owned(),
            source: source.to_string(),
        };
        let mut refusal = None;
        for creates in [false, true] {
            for table in names.iter().map(table) {
                let created = match creates {
                    true => broker.put(resource, table.definition()).await.err(),
                    false => None,
                };
                // Another flow may have created it meanwhile.
                let probe = format!("select value from {} where 1 = 0", table.name);
                let found = async { broker.get(resource, probe).await?.records().await };
                match (found.await, created) {
                    (Ok(_), _) => return Ok(table),
                    (Err(error), _) | (_, Some(error)) if may_pass(&error) => return Err(error),
                    (Err(_), created) => refusal = refusal.or(created),
                }
            }
        }
        let definition = table(&names[0]).definition();
        Err(match refusal {
            Some(error) if error.cause() == Some(Cause::ReadOnly) => error,
            Some(error) => refused(format!(
                "{error}\n  an owner can create it with:\n{definition}"
            )),
            None => refused("it cannot be read"),
        })
    }

    /// The rows of another checkpoint in the same table.
    pub(super) fn of(&self, source: Id) -> Self {
        let source = source.to_string();
        Self {
            source,
            ..self.clone()
        }
    }

    fn definition(&self) -> String {
        (include_str!("table.sql").trim_end())
            .replace("{text}", self.dialect.long_text)
            .replace("{table}", &self.name)
    }

    /// Each `?` of `rest` is one of `args`.
    fn request(&self, verb: &str, rest: &str, args: &[&str]) -> Request {
        let mut statement = format!("{verb} {} ", self.name);
        for (number, part) in rest.split('?').enumerate() {
            if number > 0 {
                statement += &self.dialect.placeholder(number);
            }
            statement += part;
        }
        Request::new(statement).args(args.iter().copied())
    }

    async fn put(&self, scope: &mut Scope, verb: &str, rest: &str, args: &[&str]) -> Result<Reply> {
        let request = self.request(verb, rest, args);
        scope.put(&self.resource, request).await
    }

    /// The names and values of the rows whose names come after `after`.
    pub(super) async fn read(&self, scope: &mut Scope, after: &str) -> Result<Vec<[String; 2]>> {
        let rest = "where source = ? and name > ?";
        let request = self.request("select name, value from", rest, &[&self.source, after]);
        let rows = scope.get(&self.resource, request).await?.records().await?;
        let text = |value: Option<&Value>| value.and_then(Value::as_str).unwrap_or("").to_owned();
        Ok((rows
            .iter()
            .map(|row| [0, 1].map(|at| text(row.values().get(at)))))
        .collect())
    }

    pub(super) async fn has(&self, scope: &mut Scope, name: &str) -> Result<bool> {
        let rest = "where source = ? and name = ?";
        let request = self.request("select name from", rest, &[&self.source, name]);
        let rows = scope.get(&self.resource, request).await?.records().await?;
        Ok(!rows.is_empty())
    }

    pub(super) async fn insert(&self, scope: &mut Scope, name: &str, value: &str) -> Result<()> {
        let rest = "(flow, source, name, value) values (?, ?, ?, ?)";
        let args = [&*self.flow, &self.source, name, value];
        self.put(scope, "insert into", rest, &args).await.map(drop)
    }

    pub(super) async fn update(&self, scope: &mut Scope, name: &str, value: &str) -> Result<()> {
        let rest = "set value = ? where source = ? and name = ?";
        let args = [value, &self.source, name];
        self.put(scope, "update", rest, &args).await.map(drop)
    }

    /// Updates a row if it has the value `old`, and gives whether it had.
    pub(super) async fn swap(
        &self,
        scope: &mut Scope,
        name: &str,
        [old, new]: [&str; 2],
    ) -> Result<bool> {
        let rest = "set value = ? where source = ? and name = ? and value = ?";
        let args = [new, &self.source, name, old];
        let reply = self.put(scope, "update", rest, &args).await?;
        Ok(reply.rows_affected() == Some(1))
    }

    pub(super) async fn lock(&self, scope: &mut Scope, name: &str) -> Result<()> {
        let rest = "set flow = flow where source = ? and name = ?";
        let args = [&*self.source, name];
        self.put(scope, "update", rest, &args).await.map(drop)
    }

    pub(super) async fn clear(&self, scope: &mut Scope) -> Result<()> {
        let args = [&*self.source];
        (self
            .put(scope, "delete from", "where source = ?", &args)
            .await)
            .map(drop)
    }

    pub(super) async fn delete(&self, scope: &mut Scope, name: &str) -> Result<()> {
        let rest = "where source = ? and name = ?";
        let args = [&*self.source, name];
        self.put(scope, "delete from", rest, &args).await.map(drop)
    }
}
