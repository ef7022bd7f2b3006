//! A client's messages: taking them apart, and the errors that answer them.

use bytes::BytesMut;

use crate::postgres::relay::{HEADER, field, put, size, split_message};

/// An error of the listener's own.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    /// Its `reason` in the metrics.
    pub(super) reason: &'static str,
    code: &'static str,
    message: String,
    detail: Option<String>,
}

impl Refusal {
    pub(crate) fn new(
        reason: &'static str,
        code: &'static str,
        message: impl Into<String>,
    ) -> Self {
        Self {
            reason,
            code,
            message: message.into(),
            detail: None,
        }
    }

    pub(crate) fn with_detail(self, detail: impl Into<String>) -> Self {
        let detail = Some(detail.into());
        Self { detail, ..self }
    }

    pub(crate) fn no_database(name: &str) -> Self {
        Self::new(
            "database",
            "3D000",
            format!("database \"{name}\" does not exist"),
        )
    }

    pub(super) fn violation(message: impl Into<String>) -> Self {
        Self::new("protocol", "08P01", message)
    }

    pub(super) fn message(&self) -> &str {
        &self.message
    }

    /// `severity` is `FATAL` or `ERROR`, or `WARNING` for a notice.
    pub(super) fn write(&self, severity: &str, out: &mut BytesMut) {
        let always = [
            ('S', severity),
            ('V', severity),
            ('C', self.code),
            ('M', &self.message),
        ];
        let detail = self.detail.as_deref().map(|detail| ('D', detail));
        // A zero byte would begin another field.
        let written = |(name, text): (char, &str)| format!("{name}{}\0", text.replace('\0', " "));
        let fields = String::from_iter(always.into_iter().chain(detail).map(written));
        let tag = if severity == "WARNING" { b'N' } else { b'E' };
        put(out, tag, &[fields.as_bytes(), b"\0"]);
    }
}

/// Why a client's connection ends.
#[derive(Debug)]
pub(super) enum End {
    /// It has left, or has been told why already.
    Silent,
    Refused(Box<Refusal>),
    /// With the fields of the server's error for a statement of the listener's.
    Failed(Vec<u8>),
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl End {
    pub(super) fn write(&self, out: &mut BytesMut) {
        match self {
            Self::Silent => {}
            Self::Refused(refusal) => refusal.write("FATAL", out),
            Self::Failed(fields) => {
                let mut body = b"SFATAL\0VFATAL\0".to_vec();
                for name in *b"CMDH" {
                    let text = field(fields, name).map(|text| [&[name], text, b"\0"].concat());
                    body.extend(text.unwrap_or_default());
                }
                put(out, b'E', &[&body, b"\0"]);
            }
        }
    }
}

/// What a client sends once it has signed in. A name has its zero byte, so [`UNNAMED`] is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Message<'a> {
    Query {
        sql: &'a [u8],
    },
    /// `definition` is the text with its zero byte, and the types.
    Parse {
        name: &'a [u8],
        definition: &'a [u8],
    },
    Bind {
        portal: &'a [u8],
        name: &'a [u8],
        arguments: &'a [u8],
    },
    DescribeStatement {
        name: &'a [u8],
    },
    CloseStatement {
        name: &'a [u8],
    },
    DescribePortal,
    ClosePortal {
        portal: &'a [u8],
    },
    Execute {
        portal: &'a [u8],
    },
    FunctionCall,
    CopyData,
    CopyEnd,
    Flush,
    Sync,
    Terminate,
}

pub(super) const UNNAMED: &[u8] = b"\0";

/// A message, and the bytes that it was read from.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) message: Message<'a>,
    pub(super) tag: u8,
    pub(super) body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The first in `input`, if all of it is there. One that is larger than `largest` is refused at its header.
    pub(super) fn first(input: &'a [u8], largest: usize) -> Result<Option<Self>, End> {
        let Some(size) = size(input) else {
            return Ok(None);
        };
        if !b"QPBDCEFdcfHSX".contains(&input[0]) {
            return Err(
                Refusal::violation(format!("invalid frontend message type {}", input[0])).into(),
            );
        }
        if size > largest {
            let message = format!("a message of {size} bytes is too large for the listener");
            let detail = format!("Its `max_message_mib` is {}.", largest >> 20);
            return Err(Refusal::new("message_size", "54000", message)
                .with_detail(detail)
                .into());
        }
        let Some((whole, _)) = split_message(input) else {
            return Ok(None);
        };
        let (tag, body) = (whole[0], &whole[HEADER..]);
        let has_length = whole[1..HEADER] >= [0, 0, 0, 4][..];
        match Message::of(tag, body).filter(|_| has_length) {
            Some(message) => Ok(Some(Self { message, tag, body })),
            None => Err(
                Refusal::violation(format!("invalid message of type {}", char::from(tag))).into(),
            ),
        }
    }

    pub(super) fn size(&self) -> usize {
        HEADER + self.body.len()
    }
}

/// All up to and with the first zero byte, and what follows.
fn name(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(bytes.split_at(memchr::memchr(0, bytes)? + 1))
}

impl<'a> Message<'a> {
    /// Whatever the server would refuse without an answer in the usual place is refused here.
    fn of(tag: u8, body: &'a [u8]) -> Option<Self> {
        let alone = |bytes| {
            name(bytes)
                .filter(|(_, rest)| rest.is_empty())
                .map(|(name, _)| name)
        };
        Some(match (tag, body) {
            (b'Q', _) => Self::Query {
                sql: alone(body)?.split_last()?.1,
            },
            (b'P', _) => {
                let (statement, definition) = name(body)?;
                let (count, types) = name(definition)?.1.split_first_chunk()?;
                (types.len() == 4 * usize::from(u16::from_be_bytes(*count))).then_some(())?;
                Self::Parse {
                    name: statement,
                    definition,
                }
            }
            (b'B', _) => {
                let (portal, rest) = name(body)?;
                let (name, arguments) = name(rest)?;
                Self::Bind {
                    portal,
                    name,
                    arguments,
                }
            }
            (b'D', [b'S', name @ ..]) => Self::DescribeStatement { name: alone(name)? },
            (b'C', [b'S', name @ ..]) => Self::CloseStatement { name: alone(name)? },
            (b'D', [b'P', name @ ..]) => alone(name).map(|_| Self::DescribePortal)?,
            (b'C', [b'P', name @ ..]) => Self::ClosePortal {
                portal: alone(name)?,
            },
            (b'E', [portal @ .., _, _, _, _]) => Self::Execute {
                portal: alone(portal)?,
            },
            (b'F', _) => Self::FunctionCall,
            (b'd', _) => Self::CopyData,
            (b'c', []) | (b'f', _) => Self::CopyEnd,
            (b'H', []) => Self::Flush,
            (b'S', []) => Self::Sync,
            (b'X', _) => Self::Terminate,
            _ => return None,
        })
    }

    /// Whether a ReadyForQuery answers it.
    pub(super) fn ends_request(self) -> bool {
        matches!(self, Self::Query { .. } | Self::FunctionCall | Self::Sync)
    }
}

/// The values that follow a count, as in a DataRow. It ends at the first that is not whole.
pub(super) fn values(bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let (count, mut rest) = bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
    (0..u16::from_be_bytes(*count)).map_while(move |_| {
        let length;
        (length, rest) = rest.split_first_chunk()?;
        let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else {
            return Some(None);
        };
        let value;
        (value, rest) = rest.split_at_checked(length)?;
        Some(Some(value))
    })
}

/// The values in the `arguments` of a Bind.
pub(super) fn arguments(bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let formats = bytes
        .first_chunk()
        .map_or(0, |count| u16::from_be_bytes(*count));
    values(
        bytes
            .get(2 + 2 * usize::from(formats)..)
            .unwrap_or_default(),
    )
}

/// The body of a Bind of the unnamed portal, with binary arguments and results.
pub(super) fn bind(statement: &[u8], arguments: &[&[u8]]) -> Vec<u8> {
    let count = (arguments.len() as u16).to_be_bytes();
    let mut body = [UNNAMED, statement, &[0, 1, 0, 1], &count].concat();
    for argument in arguments {
        body.extend((argument.len() as u32).to_be_bytes());
        body.extend_from_slice(argument);
    }
    body.extend([0, 1, 0, 1]);
    body
}
