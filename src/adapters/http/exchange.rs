//! Get and put.

use std::mem;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, RANGE};
use http::{Method, Uri};

use super::call::{Call, Form};
use super::reply::{Reading, write_head};
use super::upload::Upload;
use super::{Connection, Http, headers, pages, path};
use crate::adapter::{BoxFuture, Get, Put, ReplyWriter};
use crate::adapters::text::bad_request;
use crate::{BoxError, Request, Result};

impl Get<Connection> for Http {
    fn get<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            let (call, uri) = prepare(connection, request, Method::GET)?;
            if !call.method.is_safe() {
                let message = format!("a get only reads; send {} with a put", call.method);
                return Err(bad_request(message).into());
            }
            let upload = Upload::default();
            Ok(exchange(connection, call, uri, upload, reply, false).await?)
        })
    }
}

impl Put<Connection> for Http {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            let (mut call, uri) = prepare(connection, request, Method::POST)?;
            let Some(body) = request.take_body() else {
                return Ok(exchange(connection, call, uri, Upload::default(), reply, true).await?);
            };
            let (upload, mut content_type) = Upload::start(body, call.joining).await?;
            let in_settings =
                (connection.site.headers.iter()).any(|(name, _)| name == CONTENT_TYPE);
            if in_settings || call.headers.contains_key(CONTENT_TYPE) {
                content_type.clear();
            } else {
                let header = headers::header(CONTENT_TYPE.as_str(), &content_type);
                call.headers.extend([header.map_err(bad_request)?]);
            }
            let whole = upload.whole().cloned();
            let outcome = exchange(connection, call, uri, upload, reply, true).await;
            if let (Err(_), Some(whole)) = (&outcome, whole) {
                give_back(request, whole, content_type);
            }
            Ok(outcome?)
        })
    }
}

fn prepare(connection: &Connection, request: &Request, method: Method) -> Result<(Call, Uri)> {
    let call = Call::new(request, method)?;
    let uri = path::resolve(&connection.site.base, request.what(), request.arguments())?;
    Ok((call, uri))
}

/// Makes the request whole again, so that the broker can repeat it if the error allows that. The
/// content type is empty where the body did not choose it.
fn give_back(request: &mut Request, body: Bytes, content_type: String) {
    let whole = mem::replace(request, Request::new("")).body(Vec::from(body));
    *request = match content_type.is_empty() {
        true => whole,
        false => whole.meta(CONTENT_TYPE.as_str(), content_type),
    };
}

/// `is_held` says that the whole reply stays in memory, as a put's does.
async fn exchange(
    connection: &mut Connection,
    mut call: Call,
    uri: Uri,
    upload: Upload,
    reply: &ReplyWriter,
    is_held: bool,
) -> Result<()> {
    let page = (call.wants_pages && call.method == Method::GET).then(|| uri.clone());
    let asks = |name| {
        call.headers.contains_key(&name)
            || connection.site.headers.iter().any(|(own, _)| *own == name)
    };
    let (asks_for_part, asks_for_coding) = (asks(RANGE), asks(ACCEPT_ENCODING));
    let request = connection.request(&call.method, uri, mem::take(&mut call.headers), upload);
    let response = connection.link.send(request, Some(reply)).await?;
    let (mut head, body) = response.into_parts();
    reply.progress();
    if !call.takes(head.status) {
        return Err(Box::pin(connection.failure(&call.method, head, body)).await);
    }
    if let Some(page) = page.filter(|_| head.status.is_success()) {
        pages::write(&connection.site, &page, &head.headers, reply);
    }
    let mut reading = Reading::new(connection, &call.method, head.status, body, Some(reply));
    if call.form != Form::Raw {
        reading.decode(&mut head);
        if call.method == Method::GET {
            reading.check_whole(&head, asks_for_part, asks_for_coding)?;
        }
    }
    write_head(&head, reply);
    if is_held {
        reading.limit()?;
    }
    reading.write(&head, call.form, reply).await?;
    connection.note(head.status);
    Ok(())
}
