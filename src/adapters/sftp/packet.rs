//! The packets of SFTP version 3 (draft-ietf-secsh-filexfer-02).
//!
//! `russh-sftp` serves only the client that a lease lends. It reads handles and names as UTF-8, and
//! replaces the bytes that are not. Handles are binary (OpenSSH's are integers), so it spoils some,
//! and a name that is not UTF-8 cannot be told from one that is.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::adapters::files::{Fault, Kind, Stat};

pub(super) const INIT: u8 = 1;
pub(super) const VERSION: u8 = 2;

#[derive(Clone, Copy)]
pub(super) enum Op {
    Open = 3,
    Close = 4,
    Read = 5,
    Write = 6,
    StatLink = 7,
    StatOpen = 8,
    SetAttributes = 10,
    OpenFolder = 11,
    ReadFolder = 12,
    Remove = 13,
    MakeFolder = 14,
    RemoveFolder = 15,
    RealPath = 16,
    Stat = 17,
    Rename = 18,
    Extended = 200,
}

/// One field of a request.
#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Word(u32),
    Long(u64),
    Text(&'a [u8]),
    /// Attributes with at most a mode.
    Mode(Option<u32>),
    /// Attributes with only a user and a group.
    Owner(u32, u32),
}

pub(super) const FOR_READING: Field = Field::Word(0x01);
/// Write, create and exclusive.
pub(super) const AS_NEW: Field = Field::Word(0x02 | 0x08 | 0x20);
/// Write, create and truncate.
pub(super) const EMPTIED: Field = Field::Word(0x02 | 0x08 | 0x10);

const HAS_SIZE: u32 = 0x01;
const HAS_OWNER: u32 = 0x02;
const HAS_MODE: u32 = 0x04;
const HAS_TIMES: u32 = 0x08;
const HAS_MORE: u32 = 0x8000_0000;

pub(super) fn encode(out: &mut BytesMut, kind: u8, id: u32, fields: &[Field]) {
    let start = out.len();
    out.put_u32(0);
    out.put_u8(kind);
    out.put_u32(id);
    for field in fields {
        match *field {
            Field::Word(word) => out.put_u32(word),
            Field::Long(long) => out.put_u64(long),
            Field::Text(text) => {
                out.put_u32(text.len() as u32);
                out.put_slice(text);
            }
            Field::Mode(None) => out.put_u32(0),
            Field::Mode(Some(mode)) => {
                out.put_u32(HAS_MODE);
                out.put_u32(mode);
            }
            Field::Owner(user, group) => {
                out.put_u32(HAS_OWNER);
                out.put_u32(user);
                out.put_u32(group);
            }
        }
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub(super) enum Reply {
    Done,
    End,
    Refusal(Fault),
    Handle(Bytes),
    Data(Bytes),
    Names(Vec<(Bytes, Attributes)>),
    Attributes(Attributes),
    Extended(Bytes),
}

#[derive(Clone, Copy)]
pub(super) struct Attributes {
    pub(super) stat: Stat,
    /// Without the type and the special bits.
    pub(super) mode: Option<u32>,
    /// The user and the group.
    pub(super) owner: Option<(u32, u32)>,
}

impl Reply {
    /// `rest` is what follows the id. `None` if it is malformed.
    pub(super) fn decode(kind: u8, mut rest: Bytes) -> Option<Self> {
        let rest = &mut rest;
        Some(match kind {
            101 => status(word(rest)?, &text(rest).unwrap_or_default()),
            102 => Self::Handle(text(rest)?),
            103 => Self::Data(text(rest)?),
            104 => {
                let names = (0..word(rest)?).map(|_| {
                    let (name, _as_ls_shows_it) = (text(rest)?, text(rest)?);
                    Some((name, attributes(rest)?))
                });
                Self::Names(names.collect::<Option<_>>()?)
            }
            105 => Self::Attributes(attributes(rest)?),
            201 => Self::Extended(rest.clone()),
            _ => return None,
        })
    }
}

fn status(code: u32, message: &[u8]) -> Reply {
    let message = String::from_utf8_lossy(&message[..message.len().min(500)]);
    let text = match (code, &*message) {
        (0, _) => return Reply::Done,
        (1, _) => return Reply::End,
        (2, _) => return Reply::Refusal(Fault::Missing),
        (3, "" | "Permission denied") => "permission denied".to_owned(),
        (4, "" | "Failure") => "the server refused, and gave no cause; it does so for a full \
                                disk, or a folder in a file's place"
            .to_owned(),
        (_, message) => format!("the server answered: {} ({code})", message.escape_debug()),
    };
    Reply::Refusal(Fault::refused(text).coded(code, None))
}

fn attributes(rest: &mut Bytes) -> Option<Attributes> {
    let flags = word(rest)?;
    let (mut stat, mut mode, mut owner) = (Stat::of(Kind::File), None, None);
    if flags & HAS_SIZE != 0 {
        stat.size = Some(rest.try_get_u64().ok()?);
    }
    if flags & HAS_OWNER != 0 {
        owner = Some((word(rest)?, word(rest)?));
    }
    if flags & HAS_MODE != 0 {
        let bits = word(rest)?;
        mode = Some(bits & 0o777);
        stat.kind = match bits & 0o170_000 {
            0 | 0o100_000 => Kind::File,
            0o040_000 => Kind::Folder,
            0o120_000 => Kind::Link,
            _ => Kind::Other,
        };
    }
    if flags & HAS_TIMES != 0 {
        let (_read, modified) = (word(rest)?, word(rest)?);
        stat.modified = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(modified.into()));
    }
    if flags & HAS_MORE != 0 {
        for _ in 0..word(rest)? {
            let _name_and_value = (text(rest)?, text(rest)?);
        }
    }
    Some(Attributes { stat, mode, owner })
}

pub(super) fn word(rest: &mut Bytes) -> Option<u32> {
    rest.try_get_u32().ok()
}

pub(super) fn text(rest: &mut Bytes) -> Option<Bytes> {
    let length = word(rest)? as usize;
    (length <= rest.len()).then(|| rest.split_to(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(fields: &[Field]) -> Bytes {
        let mut out = BytesMut::new();
        encode(&mut out, 0, 0, fields);
        out.freeze().split_off(9)
    }

    #[test]
    fn a_listing_with_extended_attributes_is_read_and_no_part_of_one_is() {
        use Field::{Long, Text, Word};
        let first = [Text(b"\xff"), Text(b""), Word(HAS_MORE), Word(1)];
        let second = [Text(b"b"), Text(b"ls"), Word(HAS_SIZE), Long(7)];
        let whole = body(&[&[Word(2)], &first[..], &[Text(b"k"), Text(b"v")], &second].concat());
        let Some(Reply::Names(names)) = Reply::decode(104, whole.clone()) else {
            panic!("no listing");
        };
        assert_eq!(*names[0].0, *b"\xff");
        assert_eq!(names[1].1.stat.size, Some(7));
        for end in 0..whole.len() {
            assert!(Reply::decode(104, whole.slice(..end)).is_none(), "{end}");
        }
    }

    #[test]
    fn a_status_of_a_later_version_is_a_refusal_in_the_servers_words() {
        let reply = Reply::decode(101, body(&[Field::Word(15), Field::Text(b"quota\x1b")]));
        let Some(Reply::Refusal(fault)) = reply else {
            panic!("no refusal");
        };
        assert_eq!(fault.to_string(), "the server answered: quota\\u{1b} (15)");
    }
}
