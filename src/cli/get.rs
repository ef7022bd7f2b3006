//! `tollgate get`.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::time::Duration;

use futures_util::StreamExt;

use super::call::Call;
use super::output::{self, Messages};
use super::pipe::Unfinished;
use super::{Failure, Settings, note, target};
use crate::adapter::{Model, Operation};
use crate::flow::pages::Joined;
use crate::{Broker, Item};

pub const EXAMPLES: &str = "\
WHAT is:
  postgres, mysql, sqlite   a query
  redis                     a command
  amqp                      a queue; a message is acknowledged once it is on stdout
  file, ftp, sftp           a path; a folder gives its listing
  http                      a path
  tcp                       a message, whose reply is printed
  smtp                      nothing: it has no get

Examples:
  tollgate get sqlite:shop.db 'select * from item'
  tollgate get orders 'select * from item where id = $1' --arg 7
  tollgate get redis://localhost GET --arg logo > logo.png
  tollgate get amqp://localhost jobs --batch 100 --wait 5s
  tollgate get sftp://ann@files.internal/reports 2026/may.csv > may.csv";

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    call: Call,

    /// Take up to N messages from a queue, and print each as a record with its metadata
    /// [default: one, as it is]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,

    /// Wait this long for a message, such as 5s, if the queue is empty
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

pub async fn run(args: Args, settings: &Settings) -> Result<(), Failure> {
    let mut stdout = Unfinished::mark_stdout();
    let get = async |broker: &Broker| args.get(broker, &mut stdout).await;
    target::using(settings, &args.call.target, get).await
}

impl Args {
    async fn get(&self, broker: &Broker, stdout: &mut Unfinished) -> Result<(), Failure> {
        let target = &self.call.target;
        let found = broker.describe(target).await?;
        let name = found.name;
        if !found.operations.contains(&Operation::Get) {
            return Err(Failure::usage(format!("the type `{name}` has no get")));
        }
        let is_queue = found.model.get_consumes();
        if !is_queue && (self.batch.is_some() || self.wait.is_some()) {
            return Err(Failure::usage(format!(
                "--batch and --wait are for a queue, and the type `{name}` is none"
            )));
        }
        let request = (self.call.request())
            .batch(self.batch.map_or(1, NonZeroUsize::get))
            .wait_for_first(self.wait.unwrap_or_default());
        let messages = match self.batch {
            Some(_) => Messages::AsRecords,
            None => Messages::AsBytes,
        };

        broker.ready(target).await?;
        let mut reply = broker.get(target, request).await?;
        if is_queue {
            // The queue may have let go of whatever is printed, so its reader must keep it.
            stdout.finish();
        }
        if matches!(found.model, Model::Service(_)) && Joined::is_paged(&reply) {
            let meta = self.call.request().metadata().clone();
            output::print(Joined::new(broker, target, meta, reply).into_stream()).await?;
            stdout.finish();
            return Ok(());
        }
        let (mut rows, mut others) = (0_u64, false);
        let items = (&mut reply).inspect(|item| match item {
            Ok(Item::Record(_)) => rows += 1,
            _ => others = true,
        });
        output::print_with(messages, items).await?;
        stdout.finish();
        // On stdout, a missing value looks like an empty one.
        if reply.metadata().contains_key("nil") {
            note("(nil)");
        } else if is_queue && !others {
            note("(no message)");
        } else if io::stdout().is_terminal() && !others {
            note(format_args!("({})", output::rows(rows)));
        }
        Ok(())
    }
}
