//! `tollgate get`.

use std::io::{self, IsTerminal};

use futures_util::StreamExt;
use tollgate::Item;

use super::output::{self, note};
use super::target::Call;
use super::{Failure, Settings};

pub const EXAMPLES: &str = "\
Examples:
  tollgate get sqlite:shop.db 'select * from item'
  tollgate get orders 'select * from item where id = $1' --arg 7
  tollgate get redis://localhost GET --arg logo > logo.png";

pub async fn run(call: Call, settings: &Settings) -> Result<(), Failure> {
    call.run(settings, async |broker| {
        let mut reply = broker.get(&call.target, call.request()).await?;
        let (mut rows, mut bytes) = (0_u64, false);
        output::print((&mut reply).inspect(|item| match item {
            Ok(Item::Record(_)) => rows += 1,
            _ => bytes = true,
        }))
        .await?;
        // On stdout, a missing value looks like an empty one.
        if reply.metadata().contains_key("nil") {
            note("(nil)");
        } else if io::stdout().is_terminal() && !bytes {
            note(format_args!("({})", output::rows(rows)));
        }
        Ok(())
    })
    .await
}
