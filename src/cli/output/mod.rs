//! Results on stdout: for a program as JSON Lines or bytes, for a person as a table or text.

mod table;
mod text;

use std::collections::HashSet;
use std::convert::identity;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use self::table::Table;
use self::text::Text;
use super::{Failure, note, unless_closed};
use crate::flow::format::INCOMPLETE;
use crate::server::envelope;
use crate::{Columns, Item, Record};

const ONE_WRITE: usize = 64 * 1024;

/// How long a table waits for more rows before it settles its widths and shows what it has.
const TABLE_PATIENCE: Duration = Duration::from_millis(300);

/// How a queue's messages are printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Messages {
    /// The body alone.
    AsBytes,
    /// So that several can be told apart, whatever they hold.
    AsRecords,
}

/// Prints items as they come. An error among them is returned after what came before it is out,
/// and JSON Lines then end in a line that says so.
/// A reader that has gone away ends the printing, and is no failure.
pub async fn print(items: impl Stream<Item = crate::Result<Item>>) -> Result<(), Failure> {
    print_with(Messages::AsBytes, items).await
}

/// Prints what is all there.
pub async fn print_all(items: impl IntoIterator<Item: Into<Item>>) -> Result<(), Failure> {
    print(stream::iter(items).map(|item| Ok(item.into()))).await
}

/// Like [`print`].
pub async fn print_with(
    messages: Messages,
    items: impl Stream<Item = crate::Result<Item>>,
) -> Result<(), Failure> {
    match Printer::new().run(messages, items).await {
        Ok(outcome) => Ok(outcome?),
        Err(error) => unless_closed(error),
    }
}

struct Printer {
    /// Tokio's, so that Ctrl-C is heard while a pager holds the output up.
    stdout: tokio::io::Stdout,
    unwritten: Vec<u8>,
    form: Form,
}

enum Form {
    /// With the columns of the record before.
    Pipe(Option<Columns>),
    Terminal(Table, Text),
}

impl Printer {
    fn new() -> Self {
        Self {
            stdout: tokio::io::stdout(),
            unwritten: Vec::new(),
            form: match io::stdout().is_terminal() {
                true => Form::Terminal(Table::default(), Text::default()),
                false => Form::Pipe(None),
            },
        }
    }

    async fn run(
        mut self,
        messages: Messages,
        items: impl Stream<Item = crate::Result<Item>>,
    ) -> io::Result<crate::Result<()>> {
        let (mut items, mut has_messages) = (pin!(items), false);
        let outcome = loop {
            let next = match items.next().now_or_never() {
                Some(next) => next,
                None => self.wait(&mut items).await?,
            };
            match next {
                Some(Ok(Item::Message(message))) => {
                    has_messages = true;
                    self.add(match messages {
                        Messages::AsBytes => message.body.into(),
                        Messages::AsRecords => envelope(message, identity).into(),
                    })?;
                    // Asking for the item after the last is what acknowledges them all.
                    self.write_all().await?;
                }
                Some(Ok(item)) => self.add(item)?,
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            }
            if self.unwritten.len() >= ONE_WRITE {
                self.write().await?;
            }
        };
        if outcome.is_err() && !has_messages && matches!(self.form, Form::Pipe(Some(_))) {
            self.unwritten.extend([INCOMPLETE, "\n"].concat().bytes());
        }
        self.write_all().await?;
        Ok(outcome)
    }

    /// Writes even what a terminal's layout has held back.
    async fn write_all(&mut self) -> io::Result<()> {
        if let Form::Terminal(table, text) = &mut self.form {
            table.show(&mut self.unwritten);
            text.finish(&mut self.unwritten);
        }
        self.write().await
    }

    /// Waits for the next item, and does not keep the earlier ones back meanwhile.
    async fn wait<S: Stream + Unpin>(&mut self, items: &mut S) -> io::Result<Option<S::Item>> {
        if let Form::Terminal(table, _) = &mut self.form
            && table.is_measuring()
        {
            match tokio::time::timeout(TABLE_PATIENCE, items.next()).await {
                Ok(next) => return Ok(next),
                Err(_) => table.show(&mut self.unwritten),
            }
        }
        self.write().await?;
        Ok(items.next().await)
    }

    fn add(&mut self, item: Item) -> io::Result<()> {
        let out = &mut self.unwritten;
        match (&mut self.form, item) {
            (Form::Pipe(before), Item::Record(record)) => {
                if before.as_ref() != Some(record.columns()) {
                    warn_of_repeated_name(&record);
                    *before = Some(record.columns().clone());
                }
                serde_json::to_writer(&mut *out, &record.as_json())?;
                out.push(b'\n');
            }
            (Form::Pipe(_), Item::Bytes(bytes)) => out.extend(bytes),
            (Form::Terminal(table, _), Item::Record(record)) => table.add(&record, out)?,
            (Form::Terminal(_, text), Item::Bytes(bytes)) => text.add(&bytes, out),
            _ => return Err(io::Error::other("an item is neither a record nor bytes")),
        }
        Ok(())
    }

    async fn write(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.stdout.write_all(&self.unwritten).await?;
            self.stdout.flush().await?;
            self.unwritten.clear();
        }
        Ok(())
    }
}

/// One JSON document: on one line for a program, and laid out for a person.
pub fn json(document: &impl Serialize) -> Result<Vec<u8>, Failure> {
    let text = match io::stdout().is_terminal() {
        true => serde_json::to_string_pretty(document),
        false => serde_json::to_string(document),
    };
    Ok((text.map_err(Failure::failed)? + "\n").into_bytes())
}

/// The word that JSON has for a variant without data.
pub fn word(variant: &impl Serialize) -> String {
    let json = serde_json::to_string(variant).unwrap_or_default();
    json.trim_matches('"').to_owned()
}

fn warn_of_repeated_name(record: &Record) {
    let mut seen = HashSet::new();
    if let Some((name, _)) = record.iter().find(|(name, _)| !seen.insert(*name)) {
        note(format_args!(
            "warning: two columns are named `{name}`, and most JSON readers keep only one; rename \
             one with AS"
        ));
    }
}

pub fn note_affected(count: Option<u64>) {
    if let Some(count) = count {
        note(format_args!("{} affected", rows(count)));
    }
}

/// `1 row`, `2 rows`.
pub fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
