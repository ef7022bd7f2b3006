//! Gets, puts and the transactions around them.

use super::failure::queue_name;
use super::fetch_limit::FetchLimit;
use super::outbox::{Outbox, Route};
use super::queues::Queues;
use super::{Amqp, Connection, meta};
use crate::adapter::{BoxFuture, Get, Put, ReplyWriter, Transact};
use crate::adapters::text::bad_request;
use crate::{BoxError, Request, Result};

type Done<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl Get<Connection> for Amqp {
    fn get<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Done<'a> {
        Box::pin(async move { Ok(get(connection, request, reply).await?) })
    }
}

async fn get(connection: &mut Connection, request: &Request, reply: &ReplyWriter) -> Result<()> {
    if !request.arguments().is_empty() || !request.metadata().is_empty() {
        return Err(bad_request(
            "a get takes the name of a queue, and no argument or metadata",
        ));
    }
    let queue = queue_name(request.what())?;
    let (client, receiver) = (&connection.client, &mut connection.receiver);
    let fetch_limit = FetchLimit {
        link: &connection.link,
        sizes: &connection.sizes,
        limit_mib: 4 * usize::from(connection.buffer_mib),
    };
    let mut queues = Queues {
        client,
        publisher: &mut connection.publisher,
        kinds: &connection.kinds,
    };
    let mut outcome = receiver
        .take(&mut queues, &fetch_limit, &queue, request, reply)
        .await;
    if connection.transaction.is_some() {
        return outcome;
    }
    if outcome.is_ok() {
        reply.drained().await;
        outcome = receiver.acknowledge(client, false).await;
    }
    // This settles a failed get, which a scope without transactions would not have reset.
    outcome.and(connection.give_back().await)
}

impl Put<Connection> for Amqp {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Done<'a> {
        Box::pin(async move { Ok(put(connection, request, reply).await?) })
    }
}

async fn put(
    connection: &mut Connection,
    request: &mut Request,
    reply: &ReplyWriter,
) -> Result<()> {
    if !request.key_columns().is_empty() {
        return Err(bad_request(
            "a queue has no rows to replace, so it takes no key",
        ));
    }
    let route = Route::of(request)?;
    meta::check(request.metadata())?;
    let (client, publisher) = (&connection.client, &mut connection.publisher);
    // The body is taken last: until then the request can be repeated on another connection.
    match &connection.transaction {
        Some(outbox) if outbox.ends_with(&route) => {}
        Some(_) => publisher.check(client, &route, &connection.kinds).await?,
        None => _ = publisher.channel(client).await?,
    }
    let body = request.take_body();
    let body = body.ok_or_else(|| bad_request("a put needs a body: the messages to publish"))?;
    let count = match &mut connection.transaction {
        Some(outbox) => outbox.add(route, body, request).await?,
        None => {
            let mut outbox = Outbox::new(connection.buffer_mib, client);
            let count = outbox.add(route, body, request).await?;
            let published = publisher.publish(client, &outbox.messages, || reply.progress());
            published.await.map(|()| count)?
        }
    };
    reply.set_rows_affected(count);
    Ok(())
}

impl Transact<Connection> for Amqp {
    fn begin<'a>(&'a self, connection: &'a mut Connection) -> Done<'a> {
        connection.transaction = Some(Outbox::new(connection.buffer_mib, &connection.client));
        Box::pin(async { Ok(()) })
    }

    fn commit<'a>(&'a self, connection: &'a mut Connection) -> Done<'a> {
        Box::pin(async move {
            let Some(outbox) = &mut connection.transaction else {
                return Err(bad_request("there is no transaction to commit").into());
            };
            let messages = std::mem::take(&mut outbox.messages);
            let publisher = &mut connection.publisher;
            Ok((publisher.publish(&connection.client, &messages, || {})).await?)
        })
    }

    fn acknowledges(&self) -> bool {
        true
    }

    fn acknowledge<'a>(&'a self, connection: &'a mut Connection) -> Done<'a> {
        Box::pin(async move {
            connection.transaction = None;
            Ok((connection.receiver.acknowledge(&connection.client, true)).await?)
        })
    }

    fn rollback<'a>(&'a self, connection: &'a mut Connection) -> Done<'a> {
        Box::pin(async move { Ok(connection.roll_back().await?) })
    }
}
