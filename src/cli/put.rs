//! `tollgate put`.

use std::path::PathBuf;

use futures_util::TryStreamExt;

use super::call::Call;
use super::input::{Input, Reading};
use super::output;
use super::{Failure, Settings, note, target, usage};
use crate::adapter::Model;
use crate::flow::format::{ColumnTypes, Format};
use crate::{Broker, Error, ErrorKind, Reply};

pub const EXAMPLES: &str = "\
WHAT is:
  postgres, mysql, sqlite   with --from a table, without it a statement
  redis                     a command; --from is its last argument
  amqp                      a queue; each record of --from is a message
  file, ftp, sftp           a path
  http                      a path
  smtp                      the recipients
  tcp                       a message

Examples:
  tollgate put 'sqlite:shop.db?mode=rwc' 'create table item (id integer primary key, name text)'
  tollgate put sqlite:shop.db item --from items.csv --key id
  tollgate put orders item --from export.csv --decimal , --date-format DD.MM.YYYY
  tollgate put orders item --from stock.xlsx --sheet May
  tollgate put orders 'delete from item where id = $1' --arg 7
  tollgate get orders 'select * from item' | tollgate put sqlite:shop.db item --from -
  tollgate put redis://localhost SET --arg logo --from logo.png
  tollgate put amqp://localhost jobs --from jobs.jsonl
  tollgate put sftp://ann@files.internal/reports 2026/may.csv --from may.csv
  tollgate put mail ann@example.com --meta subject=Shipped --from note.txt";

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    pub call: Call,

    /// The file with the records or bytes to send, or - for stdin
    #[arg(long, value_name = "FILE", value_parser = usage::file())]
    pub from: Option<PathBuf>,

    /// Upsert: update the row that has the record's values in these columns, if there is one
    #[arg(long, requires = "from", value_name = "COLUMNS", value_delimiter = ',')]
    pub key: Vec<String>,

    #[command(flatten)]
    pub reading: Reading,
}

pub async fn run(args: Args, settings: &Settings) -> Result<(), Failure> {
    let input = match &args.from {
        Some(path) => Some(Input::open(path.clone()).await?),
        None => None,
    };
    let work = async |broker: &Broker| {
        let mut reply = args.put(broker, input).await?;
        let printed = print_to_the_end(&mut reply).await;
        if reply.metadata().contains_key("nil") {
            note("(nil)");
        }
        output::note_affected(reply.rows_affected());
        printed
    };
    target::using(settings, &args.call.target, work).await
}

/// A large reply comes while its put still runs. So it is read on when it can no longer be printed,
/// since to drop it would cancel the put.
async fn print_to_the_end(reply: &mut Reply) -> Result<(), Failure> {
    let mut failure = None;
    let items = (&mut *reply).inspect_err(|error| failure = Some(error.clone()));
    let printed = output::print(items).await;
    if let Some(error) = failure {
        return Err(error.into());
    }
    while reply.next().await.transpose()?.is_some() {}
    printed.map_err(|failure| failure.and("the put itself was done"))
}

/// Whether `what` is one word, and none of those that a put refuses as a statement.
fn is_a_name(what: &str) -> bool {
    let is_statement = |word: &&str| what.trim_end_matches(';').eq_ignore_ascii_case(word);
    let statements = ["abort", "begin", "commit", "end", "rollback"];
    !what.contains(char::is_whitespace) && !statements.iter().any(is_statement)
}

impl Args {
    async fn put(&self, broker: &Broker, input: Option<Input>) -> Result<Reply, Failure> {
        let Call { target, what, .. } = &self.call;
        let request = self.call.request().key(self.key.iter().map(|k| k.trim()));
        let mut request = request.stream_reply();
        let found = broker.describe(target).await?;
        for (name, value) in found.delivery_metadata {
            let is_given = request
                .metadata()
                .keys()
                .any(|own| own.eq_ignore_ascii_case(name));
            if !is_given && !value.contains("{id}") {
                request = request.meta(*name, *value);
            }
        }
        let model = found.model;
        broker.ready(target).await?;
        let refused = |error: &Error| error.kind() == ErrorKind::Request && error.is_retry_safe();

        let Some(input) = input else {
            let like_a_table = matches!(model, Model::Tables(_)) && is_a_name(what.trim());
            return broker.put(target, request).await.map_err(|error| {
                match like_a_table && refused(&error) {
                    true => {
                        Failure::from(error).and("to fill a table, add --from FILE or --from -")
                    }
                    false => error.into(),
                }
            });
        };
        let mut format = self.reading.format(&input, Some(model.takes_records()))?;
        if matches!(model, Model::Tables(_)) && format.as_ref().is_some_and(Format::has_cells) {
            let types = ColumnTypes::of_table(broker, target, what).await?;
            format = format.map(|format| format.bound_for(types));
        }
        let (body, lines) = input.into_body(format).await?;
        let outcome = broker.put(target, request.body(body)).await;
        outcome.map_err(|error| match refused(&error) {
            true => lines.locate(&error.into()).and("nothing was stored"),
            false => error.into(),
        })
    }
}
