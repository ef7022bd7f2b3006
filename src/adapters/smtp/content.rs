//! A message's text, HTML and attachments, from a put's body.

use base64::prelude::{BASE64_STANDARD, Engine};
use mail_builder::MessageBuilder;
use mail_builder::headers::raw::Raw;
use mail_builder::mime::MimePart;

use super::heading::Fields;
use crate::adapters::text::{bad_request, printable};
use crate::{Body, Item, Record, Result, Value};

/// The most bytes in the text, the HTML and the attachments together, before they are encoded.
const LARGEST: usize = 64 << 20;

const MOST_ATTACHMENTS: usize = 1000;

/// What the metadata says that the body is.
pub(super) enum Shape {
    /// Bytes are the text, and a record names the parts.
    Unsaid,
    Text,
    Html {
        text: Option<String>,
    },
    Attachment {
        text: Option<String>,
        file: Attachment,
    },
}

pub(super) struct Content {
    text: Option<String>,
    html: Option<String>,
    attachments: Vec<Attachment>,
}

pub(super) struct Attachment {
    name: String,
    media_type: String,
    bytes: Vec<u8>,
}

impl Shape {
    pub(super) fn take(fields: &mut Fields) -> Result<Self> {
        let (text, media_type) = (fields.take("text"), fields.take("content-type"));
        if let Some(name) = fields.take("attachment") {
            let file = Attachment::new(name, media_type, Vec::new())?;
            return Ok(Self::Attachment { text, file });
        }
        let media_type = media_type.map(|given| given.to_ascii_lowercase().replace([' ', '"'], ""));
        match (
            media_type
                .as_deref()
                .map(|given| given.trim_end_matches(";charset=utf-8")),
            text,
        ) {
            (None, None) => Ok(Self::Unsaid),
            (Some("text/plain"), None) => Ok(Self::Text),
            (Some("text/html"), text) => Ok(Self::Html { text }),
            (None | Some("text/plain"), Some(_)) => Err(bad_request(
                "the metadata `text` goes with a body that is HTML or an `attachment`; otherwise the \
                 body is the text",
            )),
            _ => Err(bad_request(
                "`content-type` must be text/plain or text/html in UTF-8, unless `attachment` gives \
                 the body a file name",
            )),
        }
    }

    pub(super) async fn read(self, body: Option<Body>) -> Result<Content> {
        let mut bytes = Vec::new();
        if let Some(mut body) = body {
            let mut is_first = true;
            while let Some(item) = body.next().await.transpose()? {
                if matches!(self, Self::Unsaid) && names_parts(&item) {
                    return match is_first && body.next().await.transpose()?.is_none() {
                        true => Content::from_record(item.into_record()?),
                        false => Err(bad_request(format!(
                            "a put sends one message, from one record{AS_DATA}"
                        ))),
                    };
                }
                // Unlike pieces of bytes, messages must not run into each other.
                if matches!(item, Item::Message(_)) && !is_first && !bytes.ends_with(b"\n") {
                    bytes.push(b'\n');
                }
                let piece = item.into_bytes()?;
                within_limit(bytes.len() + piece.len())?;
                bytes.extend(piece);
                is_first = false;
            }
        }
        let (text, html, file) = match self {
            Self::Unsaid | Self::Text => (Some(utf8(bytes)?), None, None),
            Self::Html { text } => (text, Some(utf8(bytes)?), None),
            Self::Attachment { text, file } => (text, None, Some(Attachment { bytes, ..file })),
        };
        Content::new(text, html, file.into_iter().collect())
    }
}

const AS_DATA: &str =
    "; to mail records as data, give the metadata `attachment=NAME` or `content-type=text/plain`";

fn names_parts(item: &Item) -> bool {
    match item {
        Item::Record(_) => true,
        Item::Message(message) => message.body.trim_ascii_start().starts_with(b"{"),
        _ => false,
    }
}

impl Content {
    fn new(
        text: Option<String>,
        html: Option<String>,
        attachments: Vec<Attachment>,
    ) -> Result<Self> {
        let texts = || text.iter().chain(&html);
        let files = attachments.iter().map(|file| file.bytes.len());
        within_limit(texts().map(String::len).chain(files).sum())?;
        if texts().any(|text| text.contains('\0')) {
            return Err(bad_request(NOT_TEXT));
        }
        // The builder would pass on a bare CR, which some servers take for the end of a line.
        let tidy = |text: String| utf8(with_crlf(text.trim_start_matches('\u{feff}').as_bytes()));
        Ok(Self {
            text: text.map(tidy).transpose()?,
            html: html.map(tidy).transpose()?,
            attachments,
        })
    }

    fn from_record(record: Record) -> Result<Self> {
        let [text, html, attachments] = pick(
            record,
            ["text", "html", "attachments"],
            "a message",
            AS_DATA,
        )?;
        let attachments = match attachments {
            Value::Null => Vec::new(),
            Value::List(list) if list.len() <= MOST_ATTACHMENTS => list,
            _ => {
                return Err(bad_request(format!(
                    "`attachments` must be a list of at most {MOST_ATTACHMENTS}"
                )));
            }
        };
        let attachments = attachments.into_iter().map(Attachment::from_value);
        Self::new(
            string("text", text)?,
            string("html", html)?,
            attachments.collect::<Result<_>>()?,
        )
    }

    pub(super) fn add_to(self, mut message: MessageBuilder<'static>) -> MessageBuilder<'static> {
        message.text_body = self.text.map(|text| MimePart::new("text/plain", text));
        message.html_body = self.html.map(|html| MimePart::new("text/html", html));
        // With a type that it cannot read, the builder encodes in base64, which keeps every byte.
        let parts = self.attachments.into_iter().map(|file| {
            let part = MimePart::raw(file.bytes).header("Content-Type", Raw::new(file.media_type));
            part.attachment(file.name)
        });
        message.attachments = Some(parts.collect::<Vec<_>>()).filter(|parts| !parts.is_empty());
        message
    }
}

impl Attachment {
    fn new(name: String, media_type: Option<String>, bytes: Vec<u8>) -> Result<Self> {
        if name.is_empty() || name.chars().count() > 255 || name.contains(char::is_control) {
            return Err(bad_request(
                "an attachment needs a name of 1 to 255 characters, none of them a control character",
            ));
        }
        let media_type = media_type.unwrap_or_else(|| "application/octet-stream".to_owned());
        let parsed = media_type.parse::<mime::Mime>().ok().filter(|parsed| {
            // MIME forbids base64 for these two.
            !matches!(parsed.type_().as_str(), "multipart" | "message")
                && parsed.subtype() != ""
                && media_type.len() <= 255
                && media_type.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        });
        match parsed {
            Some(_) => Ok(Self {
                name,
                media_type,
                bytes,
            }),
            None => Err(bad_request(format!(
                "the attachment `{name}` needs a type such as `application/pdf`, other than \
                 multipart and message"
            ))),
        }
    }

    fn from_value(value: Value) -> Result<Self> {
        let Value::Record(record) = value else {
            return Err(bad_request(
                "an attachment must be a record with a `name`, and `bytes` or `text`",
            ));
        };
        let [name, media_type, bytes, text] = pick(
            record,
            ["name", "type", "bytes", "text"],
            "an attachment",
            "",
        )?;
        let name = string("name", name)?.unwrap_or_default();
        let fault = |fault| bad_request(format!("the attachment `{}` {fault}", printable(&name)));
        let mut media_type = string("type", media_type)?;
        let bytes = match (bytes, string("text", text)?) {
            (Value::Bytes(bytes), None) => bytes,
            (Value::Text(mut encoded), None) => {
                encoded.retain(|c| !c.is_ascii_whitespace());
                BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|_| fault("has `bytes` that are not base64"))?
            }
            (Value::Null, Some(text)) => {
                let given = media_type.get_or_insert_with(|| "text/plain".to_owned());
                if given.starts_with("text/") && !given.contains(';') {
                    given.push_str("; charset=utf-8");
                }
                text.into_bytes()
            }
            _ => return Err(fault("needs either `bytes` or `text`")),
        };
        Self::new(name, media_type, bytes)
    }
}

/// The values of these fields, where the record has no other.
fn pick<const N: usize>(
    record: Record,
    names: [&str; N],
    what: &str,
    hint: &str,
) -> Result<[Value; N]> {
    let mut picked = [const { Value::Null }; N];
    let columns = record.columns().clone();
    for (column, value) in columns.names().iter().zip(record.into_values()) {
        match names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(column))
        {
            Some(at) if picked[at].is_null() => picked[at] = value,
            Some(_) => {
                return Err(bad_request(format!(
                    "{what} has the field `{column}` twice"
                )));
            }
            None => {
                let (column, names) = (printable(column), names.join(", "));
                return Err(bad_request(format!(
                    "{what} has no field `{column}`, only {names}{hint}"
                )));
            }
        }
    }
    Ok(picked)
}

fn string(field: &str, value: Value) -> Result<Option<String>> {
    match value {
        Value::Null => Ok(None),
        Value::Text(text) => Ok(Some(text)),
        _ => Err(bad_request(format!("the field `{field}` must be text"))),
    }
}

const NOT_TEXT: &str =
    "the body is not UTF-8 text; to send it as a file, give the metadata `attachment=NAME`";

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| bad_request(NOT_TEXT))
}

fn within_limit(size: usize) -> Result<()> {
    match size {
        ..=LARGEST => Ok(()),
        _ => Err(bad_request("the message's content is larger than 64 MiB")),
    }
}

/// Turns each bare CR and bare LF into CRLF.
pub(super) fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut tidy = Vec::with_capacity(text.len() + text.len() / 32);
    let mut after_cr = false;
    for piece in text.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
        match piece {
            b"\n" if after_cr => {}
            [line @ .., b'\r' | b'\n'] => {
                tidy.extend(line);
                tidy.extend(b"\r\n");
            }
            _ => tidy.extend(piece),
        }
        after_cr = piece.ends_with(b"\r");
    }
    tidy
}
