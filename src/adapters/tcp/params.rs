//! Where to connect, and what the server's protocol is like.

use std::fmt;

use super::framing::{Boundary, Framing};
use crate::Result;
use crate::adapter::ParameterKind::{Boolean, Choice, Integer, Text};
use crate::adapter::{Parameter, Url};
use crate::adapters::site::{self, Endpoint, Options, option};
use crate::adapters::tls::Tls;
use crate::adapters::{bad_setting, dial};

const MAX_FRAME: usize = 1 << 20;
const LONGEST_DELIMITER: usize = 16;

pub(super) const PARAMETERS: &[Parameter] = &[
    site::HOST,
    site::PORT,
    option("framing", Choice(&["line", "length"]))
        .default("line")
        .about("Whether a delimiter follows each message, or its length goes before it."),
    option("delimiter", Text)
        .default("lf")
        .about("What ends a line: lf, crlf, cr, nul, or up to 16 bytes of your own."),
    option("width", Choice(&["1", "2", "4", "8"]))
        .default("4")
        .about("How many bytes a length has."),
    option("byte_order", Choice(&["big", "little"]))
        .default("big")
        .about("The order of a length's bytes."),
    option("max_frame", Integer)
        .default("1048576")
        .about("The most bytes of a message, in either direction."),
    option("put_reply", Boolean).about("Whether the server answers each message of a put."),
    option("greeting", Integer)
        .default("0")
        .about("How many messages the server sends as soon as a connection is open."),
    option("ping", Text).about("A harmless message that the server answers."),
    option("pong", Text).about("What the answer to the ping must begin with."),
    site::CONNECT_TO,
    dial::CACERT,
    dial::CERT,
    dial::KEY,
    dial::INSECURE,
];

/// A parsed `tcp://` or `tls://` URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) endpoint: Endpoint,
    pub(super) tls: Option<Tls>,
    pub(super) framing: Framing,
    /// `None` if the URL does not say.
    pub(super) put_reply: Option<bool>,
    pub(super) greeting: usize,
    pub(super) ping: Option<Ping>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Ping {
    pub(super) message: Vec<u8>,
    pub(super) reply_start: Vec<u8>,
}

pub(super) const NO_LOGIN: &str =
    "the type `tcp` takes no user or password; send a login with `on_connect`";

impl Params {
    pub(super) fn parse(url: &Url) -> Result<Self> {
        let mut site = site::Site::new(url, "")?;
        let endpoint = site.endpoint(None)?;
        let site::Site { url, mut options } = site;
        if !url.user().is_empty() || !url.password().is_empty() {
            return Err(bad_setting(NO_LOGIN));
        }
        if !matches!(url.path().as_written(), "" | "/") {
            return Err(bad_setting("the URL of the type `tcp` has no path"));
        }
        let framing = framing(&mut options)?;
        let ping = options.bytes("ping").map(|message| Ping {
            message,
            reply_start: options.bytes("pong").unwrap_or_default(),
        });
        options.refuse(&["pong"], "a URL with `ping`")?;
        if let Some(ping) = &ping {
            let framed = framing.encode(&ping.message, &mut Vec::new());
            framed.map_err(|error| bad_setting(format!("`ping`: {error}")))?;
        }
        Ok(Self {
            endpoint,
            tls: dial::security(&mut options, url.scheme() == "tls")?,
            put_reply: options.flag("put_reply")?,
            greeting: options.number("greeting", 0..=100)?.unwrap_or(0),
            framing,
            ping,
        })
    }
}

fn framing(options: &mut Options) -> Result<Framing> {
    let by_length = options.choice("framing", &[("line", false), ("length", true)])?;
    let boundary = if by_length == Some(true) {
        options.refuse(&["delimiter"], "`framing=line`")?;
        let width = options.choice("width", &[("1", 1), ("2", 2), ("4", 4), ("8", 8)])?;
        let is_big = options.choice("byte_order", &[("big", true), ("little", false)])?;
        Boundary::Length {
            width: width.unwrap_or(4),
            is_big_endian: is_big.unwrap_or(true),
        }
    } else {
        options.refuse(&["width", "byte_order"], "`framing=length`")?;
        Boundary::Delimiter(delimiter(options.bytes("delimiter"))?)
    };
    let largest = options.number("max_frame", 1..=1 << 30)?;
    Ok(Framing {
        boundary,
        largest: largest.unwrap_or(MAX_FRAME),
    })
}

fn delimiter(given: Option<Vec<u8>>) -> Result<Vec<u8>> {
    let given = given.unwrap_or_else(|| b"lf".to_vec());
    Ok(match &given.to_ascii_lowercase()[..] {
        b"lf" | br"\n" => b"\n".to_vec(),
        b"crlf" | br"\r\n" => b"\r\n".to_vec(),
        b"cr" | br"\r" => b"\r".to_vec(),
        b"nul" | b"null" | br"\0" => b"\0".to_vec(),
        _ if (1..=LONGEST_DELIMITER).contains(&given.len()) => given,
        _ => {
            return Err(bad_setting(format!(
                "`delimiter` must be lf, crlf, cr, nul, or 1 to {LONGEST_DELIMITER} bytes"
            )));
        }
    })
}

/// Shows no message, since one may hold a secret.
impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params")
            .field("endpoint", &self.endpoint)
            .field("framing", &self.framing)
            .finish_non_exhaustive()
    }
}
