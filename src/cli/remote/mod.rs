//! The commands that call a running server, which they do through the `http` adapter.

pub mod access;
pub mod resource;

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

use super::{Failure, target};
use crate::adapter::Url;
use crate::config::Config;
use crate::flow::format::ColumnTypes;
use crate::{Body, Broker, Error, ErrorKind, Record, Reply, Request, Resource, Secret, Value};

const SERVER: &str = "server";

/// The statuses that come with a problem.
const FAILURES: &str = "400,401,403,404,405,408,409,412,413,422,429,500,502,503,504";

#[derive(clap::Args, Debug)]
pub struct Remote<C: clap::Subcommand> {
    /// The server, with options as for any http resource, such as ?cacert=FILE. Without a scheme,
    /// another machine is reached by https. The token is taken from TOLLGATE_TOKEN, or else from TOLLGATE_ADMIN_TOKEN
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "TOLLGATE_SERVER",
        hide_env_values = true
    )]
    #[arg(default_value = "http://127.0.0.1:7070")]
    server: String,

    #[command(subcommand)]
    command: C,
}

impl<C: clap::Subcommand> Remote<C> {
    pub async fn run(
        self,
        run: impl AsyncFnOnce(C, Client<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let names = ["TOLLGATE_TOKEN", "TOLLGATE_ADMIN_TOKEN"].into_iter();
        let tokens: Vec<_> = names
            .map(crate::secret::optional_variable)
            .collect::<Result<_, _>>()?;
        let token = tokens.into_iter().flatten().find(|token| !token.is_empty());
        let token =
            token.ok_or_else(|| Failure::usage("put your token in the variable TOLLGATE_TOKEN"))?;
        let url = match self.server.find("://").map(|at| &self.server[..at + 3]) {
            None => format!("{}{}", usual_scheme(&self.server), self.server),
            Some("http://" | "https://") => self.server,
            Some(_) => return Err(Failure::usage("--server takes an http:// or https:// URL")),
        };
        // The server has deadlines of its own, and tells more about them.
        let server = Resource::new(url)
            .password(Secret::fixed(token.trim()))
            .request_timeout(Duration::from_secs(3600));
        let config = Config::default();
        let builder = config.base_builder().resource(SERVER, server);
        let work = async |broker: &Broker| {
            let hint = "is `tollgate serve` running there? --server names another";
            (broker.ready(SERVER).await).map_err(|error| Failure::from(error).and(hint))?;
            run(self.command, Client(broker)).await
        };
        target::with_broker(&config, builder, work).await
    }
}

pub struct Client<'a>(&'a Broker);

/// A name as one part of a path, or a value of a query.
fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Client<'_> {
    /// The reply, which is bytes, of a call that succeeded.
    async fn call(&self, method: &str, path: &str, body: Option<Body>) -> Result<Reply, Failure> {
        Self::succeeded(self.send(method, path, body).await?).await
    }

    async fn send(&self, method: &str, path: &str, body: Option<Body>) -> Result<Reply, Failure> {
        let request = Request::new(path.to_owned())
            .meta("reply", "bytes")
            .meta("allow_status", FAILURES);
        Ok(match method {
            "GET" => self.0.get(SERVER, request).await?,
            _ => {
                let request = body.into_iter().fold(request, Request::body);
                self.0.put(SERVER, request.meta("method", method)).await?
            }
        })
    }

    async fn succeeded(reply: Reply) -> Result<Reply, Failure> {
        let status = reply.metadata().get("status").cloned().unwrap_or_default();
        if status.starts_with('2') {
            return Ok(reply);
        }
        let problem = document(reply).await.unwrap_or_default();
        let detail = problem.get("detail").and_then(Value::as_str);
        let detail = detail.map_or_else(
            || format!("the server answered with status {status}"),
            str::to_owned,
        );
        Err(match &*status {
            "400" | "401" | "404" => Failure::usage(detail),
            _ => Failure::failed(detail),
        }
        .caused_by(error_of(&problem)))
    }

    /// Whether a resource's type takes a file as records, if the server says.
    async fn takes_records(&self, path: &str) -> Result<Option<bool>, Failure> {
        let resource = self.json("GET", path, None).await?;
        let types = self.list("v1/types", "types").await?;
        let Some(its) = (types.iter()).find(|one| one.get("name") == resource.get("type")) else {
            // Its definition does not work, as the put will tell.
            return Ok(Some(false));
        };
        // An older server does not say, and has only the types that are built in.
        let name = its.get("name").and_then(Value::as_str);
        let ours = (self.0.types().into_iter()).find(|one| Some(one.name) == name);
        let theirs = its.get("takes_records").map(|it| *it == Value::Bool(true));
        Ok(theirs.or(ours.map(|one| one.takes_records)))
    }

    /// Knows no column if `table` is none, or the server is too old to say.
    async fn column_types(&self, path: &str, table: &str) -> Result<ColumnTypes, Failure> {
        let body = serde_json::json!({"what": table}).to_string();
        let reply = self.send("POST", path, Some(body.into())).await?;
        if let Some("404" | "422") = reply.metadata().get("status").map(String::as_str) {
            return Ok(ColumnTypes::default());
        }
        let schema = document(Self::succeeded(reply).await?).await?;
        Ok(ColumnTypes::of_schema(&schema))
    }

    /// The objects of the list under `key`.
    async fn list(&self, path: &str, key: &str) -> Result<Vec<Record>, Failure> {
        let document = self.json("GET", path, None).await?;
        let Some(Value::List(values)) = document.get(key) else {
            return Ok(Vec::new());
        };
        let record = |value: &Value| match value {
            Value::Record(record) => Some(record.clone()),
            _ => None,
        };
        Ok(values.iter().filter_map(record).collect())
    }

    async fn json(&self, method: &str, path: &str, body: Option<Json>) -> Result<Record, Failure> {
        let body = body.map(|body| body.to_string().into());
        document(self.call(method, path, body).await?).await
    }
}

/// As much of a problem's error as the command shows.
fn error_of(problem: &Record) -> Error {
    let text = |name| problem.get(name).and_then(Value::as_str);
    let mut error = Error::new(ErrorKind::Request, text("reason").unwrap_or(""));
    if let Some(code) = text("code") {
        error = error.with_code(code);
    }
    if let Some(name) = text("column") {
        error = error.with_column(name);
    }
    if let (Some(Value::List(records)), Some(_)) = (problem.get("records"), text("reason"))
        && let [Value::Int(first), Value::Int(last)] = records[..]
    {
        error = error.with_records(first.unsigned_abs()..=last.unsigned_abs());
    }
    error
}

async fn document(reply: Reply) -> Result<Record, Failure> {
    match Value::from_json(&String::from_utf8_lossy(&reply.bytes().await?)).map(with_floats) {
        Ok(Value::Record(record)) => Ok(record),
        _ => Err(not_a_server()),
    }
}

fn not_a_server() -> Failure {
    Failure::failed("the answer is no JSON object; is that a Tollgate server?")
}

/// The server writes a decimal as a string, so a number that was read as one is a float.
fn with_floats(value: Value) -> Value {
    let all = |values: Vec<Value>| values.into_iter().map(with_floats).collect();
    match value {
        Value::Decimal(text) => text.parse().map_or(Value::Decimal(text), Value::Float),
        Value::List(values) => Value::List(all(values)),
        Value::Record(record) => {
            let columns = record.columns().clone();
            Value::Record(Record::from_columns(columns, all(record.into_values())))
        }
        other => other,
    }
}

/// The token goes to another machine in plain text only if the user writes `http://`.
fn usual_scheme(server: &str) -> &'static str {
    let hosts = Url::parse(&format!("http://{server}"), &[]).and_then(|url| url.hosts());
    let is_local = |(host, _): &(String, _)| {
        let address = host.parse::<std::net::IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|one| one.is_loopback())
    };
    match hosts.is_ok_and(|hosts| hosts.iter().all(is_local)) {
        true => "http://",
        false => "https://",
    }
}

#[test]
fn a_server_without_a_scheme_is_reached_in_plain_text_only_on_this_machine() {
    for server in ["localhost:7070", "127.0.0.1:7070/base", "[::1]"] {
        assert_eq!(usual_scheme(server), "http://");
    }
    for server in [
        "broker:7070",
        "10.0.0.1",
        "localhost.example.com",
        "localhost@broker",
    ] {
        assert_eq!(usual_scheme(server), "https://");
    }
}
