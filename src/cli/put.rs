//! `tollgate put`.

use std::path::PathBuf;

use tollgate::{Broker, Error, ErrorKind, Reply};

use super::input::{Format, Input};
use super::output::{self, note};
use super::target::Call;
use super::{Failure, Settings, usage};

pub const EXAMPLES: &str = "\
Examples:
  tollgate put 'sqlite:shop.db?mode=rwc' 'create table item (id integer primary key, name text)'
  tollgate put sqlite:shop.db item --from items.csv --key id
  tollgate put orders 'delete from item where id = $1' --arg 7
  tollgate get orders 'select * from item' | tollgate put sqlite:shop.db item --from -
  tollgate put redis://localhost SET --arg logo --from logo.png";

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    call: Call,

    /// The file with the records or bytes to send, or - for stdin
    #[arg(long, value_name = "FILE", value_parser = usage::file())]
    from: Option<PathBuf>,

    /// How to read --from [default: bytes for Redis; else by the extension, and jsonl without one]
    #[arg(long, requires = "from", ignore_case = true)]
    format: Option<Format>,

    /// Upsert: update the row that has the record's values in these columns, if there is one
    #[arg(long, requires = "from", value_name = "COLUMNS", value_delimiter = ',')]
    key: Vec<String>,

    /// Metadata, for the types that have a place for it (SQL and Redis have none); repeat for more
    #[arg(long, value_name = "K=V", value_parser = pair)]
    meta: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub async fn run(args: Args, settings: &Settings) -> Result<(), Failure> {
    let input = match &args.from {
        Some(path) => Some(Input::open(path.clone()).await?),
        None => None,
    };
    let work = async |broker: &Broker| {
        let mut reply = args.put(broker, input).await?;
        let printed = output::print(&mut reply).await;
        if reply.metadata().contains_key("nil") {
            note("(nil)");
        }
        if let Some(rows) = reply.rows_affected() {
            note(format_args!("{} affected", output::rows(rows)));
        }
        printed.map_err(|failure| failure.and("the put itself was done"))
    };
    args.call.run(settings, work).await
}

/// Redis takes a file as one value, whatever its name. The only pool is the target's.
fn takes_records(broker: &Broker) -> bool {
    let types = broker.stats().types;
    (types.iter()).any(|one| one.name != "redis" && !one.pools.is_empty())
}

impl Args {
    async fn put(&self, broker: &Broker, input: Option<Input>) -> Result<Reply, Failure> {
        let Call { target, what, .. } = &self.call;
        let mut request = self.call.request().key(self.key.iter().map(|k| k.trim()));
        for (name, value) in &self.meta {
            request = request.meta(name, value);
        }
        let takes_records = takes_records(broker);
        let refused = |error: &Error| error.kind() == ErrorKind::Request && error.is_retry_safe();

        let Some(input) = input else {
            let like_a_table = takes_records && !what.trim().contains(char::is_whitespace);
            return broker.put(target, request).await.map_err(|error| {
                match like_a_table && refused(&error) {
                    true => {
                        Failure::from(error).and("to fill a table, add --from FILE or --from -")
                    }
                    false => error.into(),
                }
            });
        };
        let format = match self.format {
            Some(format) => format,
            None if takes_records => input.format_by_name()?,
            None => Format::Bytes,
        };
        let (body, places) = input.into_body(format).await?;
        let outcome = broker.put(target, request.body(body)).await;
        outcome.map_err(|error| match refused(&error) {
            true => Failure::failed(places.locate(&error.to_string())).and("nothing was stored"),
            false => error.into(),
        })
    }
}
