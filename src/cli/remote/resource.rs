//! `tollgate resource`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use futures_util::{TryStreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use super::{Client, document, escaped, not_a_server, with_floats};
use crate::cli::call::Call;
use crate::cli::input::Input;
use crate::cli::output::print_all;
use crate::cli::{Failure, note, output, put, usage};
use crate::flow::format::Format;
use crate::server::LARGEST_CALL_MIB;
use crate::{Error, ErrorKind, Notation, Record, Reply, Value, exact_json};

pub const EXAMPLES: &str = "\
A setting is KEY=VALUE, with a key of the settings file. An empty value puts it back to its default.

Examples:
  tollgate resource add orders postgres://app@db/orders max=16 --password-stdin --enable
  tollgate resource change orders idle_timeout=5m 'shared_with=[\"ann\"]'
  tollgate resource get orders 'select * from item where id = $1' --arg 7
  tollgate resource swap orders orders-new
  tollgate resource export > resources.toml";

#[derive(clap::Subcommand, Debug)]
#[allow(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    /// List the resources that you manage or may use
    List,
    /// Show one resource, without its secrets
    Show { name: String },
    /// Register a resource
    Add {
        name: String,
        /// Its URL, or url_env=VARIABLE
        url: String,
        #[command(flatten)]
        keys: Keys,
        /// Enable it too
        #[arg(long)]
        enable: bool,
    },
    /// Change its URL, password or settings
    Change {
        name: String,
        #[command(flatten)]
        keys: Keys,
    },
    /// Drain it and forget it
    #[command(alias = "remove")]
    Delete { name: String },
    /// Fill its pool and let callers reach it
    Enable { name: String },
    /// Refuse new callers and close its connections
    Disable { name: String },
    /// Replace its connections
    Reset { name: String },
    /// Have its callers wait
    Suspend { name: String },
    /// End a suspension
    Resume { name: String },
    /// Connect and ping, with these changes if any, and save nothing
    Test {
        name: String,
        #[command(flatten)]
        keys: Keys,
    },
    /// Give it another name
    Rename { name: String, to: String },
    /// Exchange the names of two resources, with no failed request
    Swap { name: String, with: String },
    /// List the calls under way, the open scopes and the sessions that have a connection, the oldest first
    Holders {
        /// Only those on this resource
        name: Option<String>,
    },
    /// End a call or a session, or roll a scope back, by the id that `holders` gives
    End { id: u64 },
    /// Read from it
    Get(Call),
    /// Write to it
    Put(put::Args),
    /// Print the registered resources as TOML, without their secrets
    Export,
    /// Add the resources of an export; names that are taken are skipped
    Import {
        /// The file, or - for stdin
        #[arg(value_parser = usage::file())]
        file: PathBuf,
    },
}

#[derive(clap::Args, Debug)]
pub struct Keys {
    #[arg(value_name = "KEY=VALUE")]
    settings: Vec<String>,

    /// Read the password from stdin, which keeps it out of the list of processes
    #[arg(long)]
    password_stdin: bool,
}

/// The keys whose values are text even where they look like a number or a flag.
const TEXTS: &[&str] = &["password", "owner", "metrics_label", "subject", "headers"];

impl Keys {
    fn json(&self) -> Result<Map<String, Json>, Failure> {
        let mut keys = Map::new();
        for setting in &self.settings {
            let (key, value) = setting
                .split_once('=')
                .ok_or_else(|| Failure::usage("write each setting as KEY=VALUE"))?;
            let typed = serde_json::from_str(value)
                .ok()
                .filter(|_| !TEXTS.contains(&key));
            let value = (!value.is_empty()).then(|| typed.unwrap_or(value.into()));
            keys.insert(key.into(), value.unwrap_or(Json::Null));
        }
        if self.password_stdin {
            let mut line = String::new();
            let read = io::stdin().read_line(&mut line);
            read.map_err(|error| Failure::usage(format!("cannot read the password: {error}")))?;
            keys.insert(
                "password".into(),
                line.trim_end_matches(['\r', '\n']).into(),
            );
        }
        Ok(keys)
    }
}

fn path(name: &str, action: &str) -> Result<String, Failure> {
    match name.contains([':', '=']) {
        true => Err(Failure::usage(
            "a server takes the name of a resource, never a URL",
        )),
        false => Ok(format!("v1/resources/{}{action}", escaped(name))),
    }
}

pub async fn run(command: Command, client: Client<'_>) -> Result<(), Failure> {
    let (method, path, body) = match command {
        Command::List => {
            let all = client.list("v1/resources", "resources").await?;
            return print_all(all.into_iter().map(summary)).await;
        }
        Command::Show { name } => {
            let resource = client.json("GET", &path(&name, "")?, None).await?;
            return print_all([output::json(&resource)?]).await;
        }
        Command::Delete { name } => {
            client.call("DELETE", &path(&name, "")?, None).await?;
            note(format_args!("{name} is deleted"));
            return Ok(());
        }
        Command::Holders { name } => {
            let query = name.map_or(String::new(), |name| {
                format!("?resource={}", escaped(&name))
            });
            return print_all(
                client
                    .list(&format!("v1/holders{query}"), "holders")
                    .await?,
            )
            .await;
        }
        Command::End { id } => {
            client
                .call("DELETE", &format!("v1/holders/{id}"), None)
                .await?;
            note(format_args!("holder {id} is ended"));
            return Ok(());
        }
        Command::Test { name, keys } => {
            let (path, keys) = (path(&name, "/test")?, keys.json()?.into());
            return print_all([client.json("POST", &path, Some(keys)).await?]).await;
        }
        Command::Get(call) => return exchange(&client, &call, "/get").await,
        Command::Put(args) => return put(&client, args).await,
        Command::Export => {
            return output::print(client.call("GET", "v1/export", None).await?).await;
        }
        Command::Import { file } => {
            let (body, _) = Input::open(file).await?.into_body(None).await?;
            let reply = client.call("POST", "v1/import", Some(body)).await?;
            return print_all([document(reply).await?]).await;
        }
        Command::Add {
            name,
            url,
            keys,
            enable,
        } => {
            let (key, value) = url
                .strip_prefix("url_env=")
                .map_or(("url", &*url), |name| ("url_env", name));
            let mut keys = keys.json()?;
            keys.extend([("name".into(), name.into()), (key.into(), value.into())]);
            keys.extend(enable.then(|| ("enabled".into(), true.into())));
            ("POST", "v1/resources".into(), Some(keys.into()))
        }
        Command::Change { name, keys } => ("PATCH", path(&name, "")?, Some(keys.json()?.into())),
        Command::Enable { name } => ("POST", path(&name, "/enable")?, None),
        Command::Disable { name } => ("POST", path(&name, "/disable")?, None),
        Command::Reset { name } => ("POST", path(&name, "/reset")?, None),
        Command::Suspend { name } => ("POST", path(&name, "/suspend")?, None),
        Command::Resume { name } => ("POST", path(&name, "/resume")?, None),
        Command::Rename { name, to } => ("POST", path(&name, "/rename")?, Some(json!({"to": to}))),
        Command::Swap { name, with } => {
            ("POST", path(&name, "/swap")?, Some(json!({"with": with})))
        }
    };
    print_all([summary(client.json(method, &path, body).await?)]).await
}

/// All of it for a program, and for a person what fits a line.
fn summary(resource: Record) -> Record {
    if !io::stdout().is_terminal() {
        return resource;
    }
    let text = |key| resource.get(key).and_then(Value::as_str).unwrap_or("");
    ["name", "type", "state", "health", "owner", "url", "cause"]
        .into_iter()
        .map(|key| (key, text(key)))
        .collect()
}

/// A get, or a put without a body.
async fn exchange(client: &Client<'_>, call: &Call, action: &str) -> Result<(), Failure> {
    let (path, body) = (path(&call.target, action)?, call.json().to_string());
    show(client.call("POST", &path, Some(body.into())).await?).await
}

async fn put(client: &Client<'_>, args: put::Args) -> Result<(), Failure> {
    let (call, key) = (args.call, args.key);
    let Some(from) = args.from else {
        return exchange(client, &call, "/put").await;
    };
    let (mut route, mut json) = (path(&call.target, "/put")?, call.json());
    let input = Input::open(from).await?;
    let takes_records = client.takes_records(&path(&call.target, "")?).await?;
    let mut format = args.reading.format(&input, takes_records)?;
    if format.as_ref().is_some_and(Format::has_cells) {
        let types = client
            .column_types(&path(&call.target, "/schema")?, &call.what)
            .await?;
        format = format.map(|format| format.bound_for(types));
    }
    let is_bytes = format.is_none();
    let (mut body, lines) = input.into_body(format).await?;
    if is_bytes {
        if !key.is_empty() {
            return Err(Failure::usage("--key is for records"));
        }
        let pairs = call
            .query()
            .map(|(name, value)| format!("{name}={}", escaped(&value)));
        route = format!("{route}?{}", Vec::from_iter(pairs).join("&"));
        return show(client.call("POST", &route, Some(body)).await?).await;
    }
    let mut list = String::new();
    while let Some(item) = body.try_next().await? {
        list.extend((!list.is_empty()).then_some(','));
        list += &item.into_record()?.to_json()?;
        if list.len() > LARGEST_CALL_MIB << 20 {
            return Err(Failure::failed(format!(
                "the records have more than {LARGEST_CALL_MIB} MiB as JSON, the most that a server \
                 takes in one call; nothing was sent"
            )));
        }
    }
    json["key"] = key.iter().map(|name| name.trim()).collect();
    // Joined as text, so that no number passes through a float.
    let text = format!(r#"{{"records":[{list}],{}"#, &json.to_string()[1..]);
    let reply = client.call("POST", &route, Some(text.into())).await;
    let located = |failure: Failure| {
        let error = (failure.error().cloned()).map(|error| error.with_resource(&call.target));
        lines.locate(&failure.caused_by(error))
    };
    show(reply.map_err(located)?).await
}

/// The records stay text until each is printed, since they take far more memory once decoded.
#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    records: &'a RawValue,
    rows_affected: Option<u64>,
}

async fn show(reply: Reply) -> Result<(), Failure> {
    let media_type = reply.metadata().get("content-type");
    if media_type.is_none_or(|kind| kind != "application/json") {
        return output::print(reply).await;
    }
    let text = reply.bytes().await?;
    let answer: Answer<'_> = serde_json::from_slice(&text).map_err(|_| not_a_server())?;
    let values = Value::each_from_json(answer.records.get()).map_err(Failure::failed)?;
    let items = values.map(|value| match value {
        Ok(Value::Record(record)) => Ok(as_printed(record).into()),
        Ok(_) => Err(Error::new(ErrorKind::Request, "a record is no JSON object")),
        Err(error) => Err(Error::from_source(ErrorKind::Request, error)),
    });
    output::print(stream::iter(items)).await?;
    output::note_affected(answer.rows_affected);
    Ok(())
}

/// A record that prints as the server has written it. An object or an array may be a document,
/// whose numbers are no floats.
fn as_printed(record: Record) -> Record {
    let columns = record.columns().clone();
    let field = |value: Value| {
        let document = match &value {
            Value::Record(inner) if let Some(json) = inner.wrapped_document() => Some(json.into()),
            Value::Record(_) | Value::List(_) => exact_json::json(&value).ok(),
            _ => None,
        };
        match document {
            Some(json) => (Notation::Document, Value::Text(json)),
            None => (Notation::Literal, with_floats(value)),
        }
    };
    let (notations, values): (Vec<_>, _) = record.into_values().into_iter().map(field).unzip();
    Record::from_columns(columns.with_notations(notations), values)
}
