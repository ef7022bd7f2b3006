//! What the metadata of a get or put asks for.

use http::{HeaderMap, Method, StatusCode};

use super::upload::Joining;
use super::{headers, status};
use crate::adapters::text::bad_request;
use crate::{Request, Result};

/// What a reply's body is given as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// Messages if it is JSON, and else bytes.
    ByType,
    Bytes,
    /// Bytes, still compressed.
    Raw,
    Records,
}

pub(super) struct Call {
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) joining: Option<Joining>,
    pub(super) form: Form,
    /// Whether the reply is to name its next page.
    pub(super) wants_pages: bool,
    /// Statuses that the caller takes as a reply, though they are failures.
    allowed: Vec<StatusCode>,
}

impl Call {
    pub(super) fn new(request: &Request, method: Method) -> Result<Self> {
        if !request.key_columns().is_empty() {
            return Err(bad_request("HTTP has no upsert, so a put takes no key"));
        }
        check_count(request.metadata().len())?;
        let mut call = Self {
            method,
            headers: HeaderMap::new(),
            joining: None,
            form: Form::ByType,
            wants_pages: true,
            allowed: Vec::new(),
        };
        for (key, value) in request.metadata() {
            call.apply(key, value)?;
        }
        check_method(&call.method).map(|()| call)
    }

    fn apply(&mut self, key: &str, value: &str) -> Result<()> {
        let word = || value.trim().to_ascii_uppercase();
        match key.to_ascii_lowercase().as_str() {
            "method" => {
                let method = Method::from_bytes(word().as_bytes());
                self.method = method.map_err(|_| bad_request("`method` must be one word"))?;
            }
            "records" => {
                self.joining = match word().as_str() {
                    "ARRAY" => Some(Joining::Array),
                    "LINES" => Some(Joining::Lines),
                    _ => return Err(bad_request("`records` must be `array` or `lines`")),
                };
            }
            "reply" => {
                self.form = match word().as_str() {
                    "BYTES" => Form::Bytes,
                    "RAW" => Form::Raw,
                    "RECORDS" => Form::Records,
                    _ => return Err(bad_request("`reply` must be `bytes`, `raw` or `records`")),
                };
            }
            "pages" => {
                self.wants_pages = match word().as_str() {
                    "ALL" => true,
                    "ONE" => false,
                    _ => return Err(bad_request("`pages` must be `all` or `one`")),
                };
            }
            "allow_status" => {
                let statuses = value.split(',').map(|status| status.trim().parse());
                self.allowed = (statuses.collect::<Result<_, _>>())
                    .map_err(|_| bad_request("`allow_status` must be a list such as `404,409`"))?;
            }
            _ => {
                let (name, value) = headers::header(key, value).map_err(bad_request)?;
                self.headers.append(name, value);
            }
        }
        Ok(())
    }

    pub(super) fn takes(&self, status: StatusCode) -> bool {
        status::is_success(status, &self.method) || self.allowed.contains(&status)
    }
}

pub(super) fn check_count(count: usize) -> Result<()> {
    let most = headers::MOST;
    match count <= most {
        true => Ok(()),
        false => Err(bad_request(format!("a request has at most {most} headers"))),
    }
}

pub(super) fn check_method(method: &Method) -> Result<()> {
    let cause = match *method {
        Method::CONNECT => "CONNECT is refused: it would lead to another host",
        Method::TRACE => "TRACE is refused: its reply would show the resource's credentials",
        _ => return Ok(()),
    };
    Err(bad_request(cause))
}
