//! Get and put: one command, and its reply as bytes or records.

use std::io::{self, Write};

use redis::{Arg, Cmd, RedisError, RedisWrite};

use super::connection::Waiting;
use super::error::{code_kind, from_server, is_outage, is_read_only, wording};
use super::pipeline::LARGEST_REPLY;
use super::reply::{Part, ReplyReader};
use super::session::{Effect, check_stands_alone, consumes, name_of};
use super::stateless::only_reads;
use super::tree::{Unread, weight};
use super::{Connection, Redis, command, large};
use crate::adapter::{BoxFuture, Condition, Get, Put, ReplyWriter};
use crate::adapters::text::bad_request;
use crate::{Body, BoxError, Cause, Error, ErrorKind, Item, Message, Request, Result};

/// A body is in memory twice while it is sent.
const LARGEST_BODY: usize = 64 << 20;

impl Get<Connection> for Redis {
    fn get<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(exchange(connection, request, reply))
    }

    fn consumes(&self, request: &Request) -> bool {
        command::parse(request.what()).is_ok_and(|command| consumes(&command))
    }
}

impl Put<Connection> for Redis {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(exchange(connection, request, reply))
    }
}

async fn exchange(
    connection: &mut Connection,
    request: &mut Request,
    reply: &ReplyWriter,
) -> Result<(), BoxError> {
    if !request.key_columns().is_empty() {
        let message = "Redis has no columns to upsert on; name the key in the command";
        return Err(bad_request(message).into());
    }
    if !request.metadata().is_empty() {
        return Err(bad_request("a Redis command takes no metadata").into());
    }
    let mut command = command::parse(request.what())?;
    check_stands_alone(&command).map_err(bad_request)?;
    let names_its_key = command.args_iter().len() > 1;
    command::add_arguments(&mut command, request.arguments())?;
    let body = request.take_body();
    let has_body = body.is_some();
    if let Some(body) = body {
        add_body(&mut command, body).await?;
    }
    let Err(error) = send(connection, (&command, request), has_body, reply).await else {
        return Ok(());
    };
    // A script's keys may be among the arguments.
    let error = blame(
        error,
        names_its_key && Effect::of(&command) != Ok(Effect::Script),
    );
    // The whole body is at hand, and with it back the request can be repeated.
    if has_body
        && error.kind() == ErrorKind::Connection
        && let Some(Arg::Simple(body)) = command.args_iter().last()
    {
        *request = std::mem::replace(request, Request::new("")).body(body.to_vec());
    }
    Err(error.into())
}

async fn send(
    connection: &mut Connection,
    (command, request): (&Cmd, &Request),
    has_body: bool,
    reply: &ReplyWriter,
) -> Result<()> {
    if has_body && connection.wire.condition() == Condition::Broken {
        let message = "the server closed the connection while the body was being read";
        return Err(Error::new(ErrorKind::Connection, message));
    }
    let effect = Effect::of(command).map_err(bad_request)?;
    if connection.cluster.is_some() {
        Box::pin(connection.route(command)).await?;
    }
    let mut redirects = 0;
    let outcome = loop {
        connection.queue(command, effect);
        let outcome = forward(Waiting(connection).0, request, reply).await;
        match outcome {
            Ok(Some(line))
                if Box::pin(connection.follow(command, &line, &mut redirects)).await? => {}
            outcome => break outcome,
        }
    };
    Err(match outcome {
        Ok(None) => return Ok(()),
        Ok(Some(line)) => refusal(connection, effect, &line),
        Err(Unread::Beyond(limit)) => bad_request(limit).with_retry_safe(false),
        Err(Unread::Lost(error)) => lost(connection, !connection.wire.has_unsent(), error),
    })
}

/// A key of the wrong type is no record's fault if the command's own text names it.
pub(super) fn blame(error: Error, names_its_key: bool) -> Error {
    match names_its_key && error.code() == Some("WRONGTYPE") {
        true => error.with_cause(Cause::EveryRecord),
        false => error,
    }
}

pub(super) fn lost(connection: &Connection, may_have_effect: bool, error: io::Error) -> Error {
    let (kind, outcome) = match may_have_effect {
        false => (
            ErrorKind::Connection,
            "the link failed before the command had any effect",
        ),
        true => (
            ErrorKind::OutcomeUnknown,
            "the reply was lost, so the command's outcome is unknown",
        ),
    };
    let hint = match connection.identity.is_behind_strict_proxy {
        true => " (as this proxy does at a command that it does not support)",
        false => "",
    };
    Error::new(kind, format!("{outcome}: {error}{hint}")).with_source(RedisError::from(error))
}

/// The protocol puts a string's length first, so the whole body is read before any is sent.
async fn add_body(command: &mut Cmd, mut body: Body) -> Result<(), BoxError> {
    let mut argument = command.writer_for_next_arg();
    let mut length = 0;
    while let Some(item) = body.next().await {
        let (Item::Bytes(bytes) | Item::Message(Message { body: bytes, .. })) = item? else {
            let message = "the body of a Redis command is bytes or text, not records";
            return Err(bad_request(message).into());
        };
        length += bytes.len();
        if length > LARGEST_BODY {
            let message = "the body is larger than 64 MiB; send it in parts, or through a lease";
            return Err(bad_request(message).into());
        }
        argument.write_all(&bytes)?;
    }
    Ok(())
}

/// Hands the reply over as it arrives, or returns it if it is an error.
async fn forward(
    connection: &mut Connection,
    request: &Request,
    reply: &ReplyWriter,
) -> Result<Option<Vec<u8>>, Unread> {
    let (mut reader, mut size) = (ReplyReader::default(), 0);
    let is_news =
        only_reads(name_of(request.what(), &mut Default::default())) && !large::was_large(request);
    // The answer to an `ASKING`.
    if connection.wire.owed() > 1 {
        Box::pin(connection.wire.skip_to_last(1)).await?;
    }
    loop {
        let token = connection.wire.token(Some(reply)).await?;
        let before = size;
        size += weight(&token);
        if (before..size).contains(&LARGEST_REPLY) {
            large::note(request);
        }
        match reader.push(token)? {
            Part::None => {}
            Part::Item(item) => reply.send(item).await,
            Part::Nil => reply.set_meta("nil", "true"),
            Part::Error(line) => return Ok(Some(line)),
        }
        if reader.is_done() {
            is_news.then(|| connection.reply_sizes.note(size));
            return Ok(None);
        }
    }
}

pub(super) fn refusal(connection: &mut Connection, effect: Effect, line: &[u8]) -> Error {
    let error = from_server(line);
    let mut message = wording(&error);
    if message.starts_with("ERR Protocol error") {
        // The server closes next, as when a string is over its `proto-max-bulk-len`.
        connection.wire.mark_broken();
    }
    if matches!(error.code(), "MOVED" | "ASK") && connection.cluster.is_none() {
        message
            .push_str(" (another node of the cluster has this key; add `cluster=true` to the URL)");
    }
    let is_read_only = is_read_only(&error);
    let kind = code_kind(error.code(), error.details());
    let (kind, undone) = match effect {
        _ if kind == ErrorKind::OutcomeUnknown => (kind, false),
        _ if is_read_only => {
            connection.demotion.found_read_only();
            if error.code() == "UNBLOCKED" {
                // The server closes next.
                connection.wire.mark_broken();
            }
            // A script may have published something before it tried to write, and a `WAIT` on
            // another connection would vouch for none of this one's writes.
            (
                ErrorKind::Request,
                !matches!(effect, Effect::Script | Effect::Wait),
            )
        }
        Effect::Script if is_outage(&error) => (ErrorKind::Overloaded, false),
        // A script chooses its own errors, and keeps the writes that it made before one.
        Effect::Script if error.code() != "NOSCRIPT" => (ErrorKind::Request, false),
        _ => (kind, true),
    };
    let ours = super::error::reported(kind, message, error.clone().into()).with_retry_safe(undone);
    match is_read_only {
        true => (connection.demotion.error(ours)).with_source(RedisError::from(error)),
        false => ours,
    }
}
