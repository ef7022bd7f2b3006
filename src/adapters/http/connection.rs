//! One connection with its credentials.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, PROXY_AUTHORIZATION, SERVER, TRANSFER_ENCODING,
};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;

use super::gzip::Gunzip;
use super::link::Link;
use super::params::{Params, Site};
use super::reply::Reading;
use super::upload::Upload;
use super::{call, headers, path, status};
use crate::adapter::ConnectContext;
use crate::adapters::dial;
use crate::adapters::text::{bad_request, excerpt};
use crate::{Error, ErrorKind, Result};

/// How much of a failure's body is read, and for how long, in order to keep the connection.
const FAILURE_BODY: (usize, Duration) = (64 * 1024, Duration::from_secs(1));

/// What a lease of an HTTP resource derefs to.
pub struct Connection {
    pub(super) link: Link,
    pub(super) site: Arc<Site>,
    /// What goes with every request.
    headers: HeaderMap,
    /// The secret as the server gets it, to blank in case the server quotes it.
    token: Option<HeaderValue>,
    /// The password was the resource's own, so a new connection may have a newer one.
    rotates: bool,
    /// The head of the last ping's reply, as far as it names the server.
    pinged: Option<Option<String>>,
    /// A caller has logged in by a scheme that holds for the whole connection.
    pub(super) has_callers_login: bool,
}

impl Connection {
    /// Sends a request and reads all of its reply, whatever the status.
    ///
    /// The URI is a path under the resource's base path. It and the headers are checked as those
    /// of a get are, and the resource's headers and credentials are added. The reply's body may
    /// have `max_reply` bytes. Gzip is decoded, unless the request has an `Accept-Encoding` of its
    /// own. No timeout applies.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the connection unusable, and it is closed when the lease ends.
    pub async fn send(
        &mut self,
        request: Request<impl Into<Vec<u8>>>,
    ) -> Result<Response<Vec<u8>>> {
        let (head, body) = request.into_parts();
        call::check_method(&head.method)?;
        call::check_count(head.headers.len())?;
        (head.headers.keys().try_for_each(headers::allow)).map_err(bad_request)?;
        let uri = path::resolve(&self.site.base, &head.uri.to_string(), &[])?;
        let upload = Upload::new(body.into().into(), None);
        let decodes = !head.headers.contains_key(ACCEPT_ENCODING);
        let request = self.request(&head.method, uri, head.headers, upload);
        let (mut reply, body) = self.link.send(request, None).await?.into_parts();
        let mut reading = Reading::new(self, &head.method, reply.status, body, None);
        if decodes {
            reading.decode(&mut reply);
        }
        let body = reading.all().await?;
        self.note(reply.status);
        Ok(Response::from_parts(reply, body))
    }

    pub(super) async fn open(context: &ConnectContext<'_, Params>) -> Result<Self> {
        let site = context.params().0.clone();
        let credentials = match context.password() {
            Some(password) => Some(site.scheme.header(password.as_bytes())?),
            None => site.credentials.clone(),
        };
        let mut headers = HeaderMap::new();
        for (name, value) in site.headers.iter().chain(&credentials) {
            headers.insert(name, value.clone());
        }
        Ok(Self {
            link: Link::new(dial::to(&site.endpoint, site.tls.as_ref()).await?).await?,
            site,
            headers,
            token: credentials.map(|(_, value)| value),
            rotates: context.password().is_some(),
            pinged: None,
            has_callers_login: false,
        })
    }

    /// `own` headers replace the resource's of the same names.
    pub(super) fn request(
        &mut self,
        method: &Method,
        uri: Uri,
        own: HeaderMap,
        upload: Upload,
    ) -> Request<Upload> {
        let logins = [AUTHORIZATION, PROXY_AUTHORIZATION].map(|name| own.get_all(name));
        self.has_callers_login |= logins.iter().flatten().any(logs_in_the_connection);
        let mut headers = self.headers.clone();
        headers.extend(own);
        match upload.whole().map(|body| body.len()) {
            Some(0) if method.is_safe() => None,
            Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
            None => headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
        let mut request = Request::new(upload);
        *request.method_mut() = method.clone();
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        request
    }

    pub(super) async fn ping(&mut self) -> Result<()> {
        let uri = match &self.site.ping {
            Some(uri) => uri.clone(),
            None => path::resolve(&self.site.base, "", &[])?,
        };
        let request = self.request(&Method::HEAD, uri, HeaderMap::new(), Upload::default());
        let (head, _) = self.link.send(request, None).await?.into_parts();
        self.link.finish(None).await?;
        let server = head.headers.get(SERVER).and_then(|name| name.to_str().ok());
        self.pinged = Some(server.map(excerpt));
        let is_well = match self.site.ping {
            Some(_) => head.status.is_success(),
            None => status::is_alive(head.status),
        };
        if is_well {
            return Ok(());
        }
        let failure = status::failure(&head, &Method::HEAD, "");
        let (kind, hint) = match failure.kind() {
            ErrorKind::Authentication => (
                ErrorKind::Authentication,
                "; check the password, or name another path with `ping` in the URL",
            ),
            _ => (ErrorKind::Connection, ""),
        };
        let error = Error::new(kind, format!("the ping failed: {failure}{hint}"));
        Err(error.with_retry_after(failure.retry_after()))
    }

    /// The `Server` header of the reply to a ping.
    pub(super) async fn server(&mut self) -> Result<Option<String>> {
        if self.pinged.is_none() {
            self.ping().await?;
        }
        Ok(self.pinged.clone().flatten())
    }

    /// The error for a status that is a failure. The status is the news, so a body that is long,
    /// slow or lost costs only the connection.
    pub(super) async fn failure(
        &mut self,
        method: &Method,
        mut head: Parts,
        mut body: Incoming,
    ) -> Error {
        let ((most, patience), link, mut start) = (FAILURE_BODY, &mut self.link, Vec::new());
        let read = async {
            while start.len() <= most {
                match link.next(&mut body, None).await {
                    Ok(Some(piece)) => start.extend_from_slice(&piece),
                    Ok(None) if link.upload_outcome().is_some() => {
                        return drop(link.finish(None).await);
                    }
                    _ => return,
                }
            }
        };
        let _ = tokio::time::timeout(patience, read).await;
        self.note(head.status);
        if let Some(mut gunzip) = Gunzip::of(&mut head, method) {
            gunzip.feed(start.into());
            start = gunzip.next().ok().flatten().unwrap_or_default().into();
        }
        status::failure(&head, method, &self.without_secrets(&start))
    }

    fn without_secrets(&self, body: &[u8]) -> String {
        let token = self.token.as_ref().and_then(|token| token.to_str().ok());
        let mut secrets = headers::secrets(&self.site.headers);
        secrets.extend(token.and_then(|token| token.split_whitespace().last()));
        // One may be a part of another, whose rest would then be shown.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let mut text = String::from_utf8_lossy(body).into_owned();
        for secret in secrets {
            text = text.replace(secret, "***");
        }
        text
    }

    pub(super) fn note(&mut self, status: StatusCode) {
        if status == StatusCode::UNAUTHORIZED && self.rotates {
            self.link.retire();
        }
    }
}

/// With these schemes, the server takes the connection's later requests as the same user's.
fn logs_in_the_connection(credentials: &HeaderValue) -> bool {
    let mut words = (credentials.as_bytes().trim_ascii()).split(u8::is_ascii_whitespace);
    let scheme = words.next().unwrap_or_default();
    (["NTLM", "Negotiate", "Kerberos"].iter())
        .any(|name| scheme.eq_ignore_ascii_case(name.as_bytes()))
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
