//! Pub/sub, on the connection that a pool's subscribers share.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use redis::{Cmd, RedisError, Value, cmd};

use super::error::from_driver;
use super::tree::{Builder, Unread};
use super::{Connection, Redis};
use crate::adapter::{BoxFuture, Listen};
use crate::{BoxError, Error, ErrorKind, Notice, Notification, Result, Topic};

#[derive(Default)]
pub(super) struct Subscribed {
    builder: Builder<Value>,
    /// Those that came while an answer was awaited.
    waiting: VecDeque<Notification>,
}

/// Gives a value back that is no message.
fn as_message(value: Value) -> Result<Notification, Value> {
    use Value::{Array, BulkString as Bytes};
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let Array(mut parts) = value else {
        return Err(value);
    };
    let (topic, channel, payload) = match &mut parts[..] {
        [Bytes(kind), Bytes(channel), Bytes(payload)] if kind == b"message" => {
            (Topic::Channel(text(channel)), channel, payload)
        }
        [Bytes(kind), Bytes(pattern), Bytes(channel), Bytes(payload)] if kind == b"pmessage" => {
            (Topic::Pattern(text(pattern)), channel, payload)
        }
        _ => return Err(Array(parts)),
    };
    Ok(Notification::new(
        topic,
        text(channel),
        std::mem::take(payload),
    ))
}

impl Connection {
    /// From the first subscription on, values come whether they are owed or not.
    fn poll_value(&mut self, cx: &mut Context<'_>) -> Poll<Result<Value>> {
        let builder = &mut self.subscribed.get_or_insert_default().builder;
        loop {
            self.wire.expect_more();
            let token = ready!(self.wire.poll_next(cx)).map_err(Unread::Lost);
            match token.and_then(|token| builder.push(token, 0)) {
                Ok(None) => {}
                Ok(Some(value)) => return Poll::Ready(Ok(value)),
                Err(unread) => {
                    return Poll::Ready(Err(Error::from_source(
                        ErrorKind::Connection,
                        RedisError::from(unread),
                    )));
                }
            }
        }
    }

    /// Each of these commands has one answer. Gives the first refusal.
    async fn converse(&mut self, commands: Vec<Cmd>) -> Result<()> {
        commands.iter().for_each(|command| self.wire.queue(command));
        let (mut left, mut outcome) = (commands.len(), Ok(()));
        while left > 0 {
            match as_message(poll_fn(|cx| self.poll_value(cx)).await?) {
                Ok(message) => {
                    self.subscribed
                        .get_or_insert_default()
                        .waiting
                        .push_back(message);
                    continue;
                }
                Err(Value::ServerError(error)) => {
                    outcome = outcome.and(Err(from_driver(error.into())))
                }
                Err(_) => {}
            }
            left -= 1;
        }
        outcome
    }
}

fn commands(verb: &str, topics: &[Topic]) -> Result<Vec<Cmd>> {
    let command = |topic: &Topic| match topic {
        Topic::Channel(name) => Ok(cmd(verb).arg(name).take()),
        Topic::Pattern(pattern) => Ok(cmd(&format!("P{verb}")).arg(pattern).take()),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "Redis has only channels and patterns",
        )),
    };
    topics.iter().map(command).collect()
}

type Step<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl Listen<Connection> for Redis {
    fn subscribe<'a>(&'a self, connection: &'a mut Connection, topics: &'a [Topic]) -> Step<'a> {
        Box::pin(async move {
            if connection.identity.is_behind_strict_proxy {
                return Err(
                    Error::new(ErrorKind::Unsupported, "this proxy has no subscriptions").into(),
                );
            }
            if connection.subscribed.is_none() && connection.login.speaks_resp3() {
                // The decoder drops RESP3's pushes.
                connection
                    .converse(vec![cmd("HELLO").arg(2).take()])
                    .await?;
            }
            if connection.cluster.is_some() {
                // Its silence says nothing of its node.
                connection.wire.line = None;
            }
            Ok(connection.converse(commands("SUBSCRIBE", topics)?).await?)
        })
    }

    fn unsubscribe<'a>(&'a self, connection: &'a mut Connection, topics: &'a [Topic]) -> Step<'a> {
        Box::pin(async {
            Ok(connection
                .converse(commands("UNSUBSCRIBE", topics)?)
                .await?)
        })
    }

    fn ping<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async {
            match connection.converse(vec![cmd("PING")]).await {
                // A refusal is an answer too.
                Err(error) if error.code().is_none() => Err(error.into()),
                _ => Ok(()),
            }
        })
    }

    fn poll_notice(
        &self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Notice, BoxError>> {
        let waiting = connection
            .subscribed
            .as_mut()
            .and_then(|one| one.waiting.pop_front());
        let message = match waiting {
            Some(message) => message,
            None => as_message(ready!(connection.poll_value(cx))?).map_err(|_| {
                Error::new(ErrorKind::Connection, "the server has ended a subscription")
            })?,
        };
        Poll::Ready(Ok(Notice::Message(message)))
    }
}
