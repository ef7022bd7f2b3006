//! The protocol's packets, as far as a relay must know them.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A packet of this length goes on in the next.
const FULL: usize = 0xff_ffff;

pub(super) const OK: u8 = 0;
pub(super) const ERROR: u8 = 0xff;
const END_OF_ROWS: u8 = 0xfe;

pub(super) const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const SEND_LONG_DATA: u8 = 0x18;
const CLOSE_STATEMENT: u8 = 0x19;

const IN_TRANSACTION: u8 = 1;
const MORE_RESULTS: u8 = 8;

pub(super) struct Packet {
    pub(super) number: u8,
    pub(super) body: Vec<u8>,
}

impl Packet {
    pub(super) async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let header = from.read_u32_le().await?;
        let mut body = vec![0; header as usize & FULL];
        from.read_exact(&mut body).await?;
        let number = (header >> 24) as u8;
        Ok(Self { number, body })
    }

    pub(super) async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        to.write_u32_le(self.body.len() as u32 | u32::from(self.number) << 24)
            .await?;
        to.write_all(&self.body).await
    }

    pub(super) async fn send(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        self.write(to).await?;
        to.flush().await
    }

    pub(super) fn error(&self) -> Option<(u16, String)> {
        let (code, rest) = self.body.strip_prefix(&[ERROR])?.split_first_chunk()?;
        // After a `#` and the SQLSTATE.
        Some((
            u16::from_le_bytes(*code),
            String::from_utf8_lossy(rest.get(6..)?).into_owned(),
        ))
    }

    /// Whether this command runs a statement.
    pub(super) fn executes(&self) -> bool {
        matches!(self.body.first(), Some(&(QUERY | EXECUTE)))
    }

    pub(super) fn is_commit(&self) -> bool {
        (self.body.strip_prefix(&[QUERY])).is_some_and(|text| text.eq_ignore_ascii_case(b"commit"))
    }

    /// Whether this command's text ends the whole transaction, without committing it.
    pub(super) fn is_rollback(&self) -> bool {
        let is_it = |text: &[u8]| {
            let text = text.strip_suffix(b";").unwrap_or(text);
            text.eq_ignore_ascii_case(b"rollback") || text.eq_ignore_ascii_case(b"rollback work")
        };
        matches!(&self.body[..], [QUERY | PREPARE, text @ ..] if is_it(text.trim_ascii()))
    }

    pub(super) fn goes_on(&self) -> bool {
        self.body.len() == FULL
    }
}

/// What is still to come of the answer to a command. The server sends no EOF packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Awaited {
    Nothing,
    Result,
    Statement,
    /// So many definitions, and then rows or nothing.
    Definitions(u64, bool),
    Rows,
}

/// An integer of variable length, and what follows it.
fn integer(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (first, rest) = bytes.split_first()?;
    let (digits, rest) = rest.split_at_checked(match first {
        0xfc => 2,
        0xfd => 3,
        0xfe => 8,
        _ => return Some((u64::from(*first), rest)),
    })?;
    Some((
        digits
            .iter()
            .rev()
            .fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
        rest,
    ))
}

impl Awaited {
    pub(super) fn for_command(command: Option<&u8>) -> Self {
        match command {
            Some(&(SEND_LONG_DATA | CLOSE_STATEMENT)) => Self::Nothing,
            Some(&PREPARE) => Self::Statement,
            _ => Self::Result,
        }
    }

    /// After a packet that does not continue another. `None` if it is malformed. The end of a
    /// result says whether the session is `in_transaction`.
    pub(super) fn after(self, packet: &Packet, in_transaction: &mut bool) -> Option<Self> {
        let definitions = |count, has_rows| match (count, has_rows) {
            (0, true) => Self::Rows,
            (0, false) => Self::Nothing,
            _ => Self::Definitions(count, has_rows),
        };
        let (first, rest) = packet.body.split_first()?;
        Some(match (self, *first) {
            (_, ERROR) => Self::Nothing,
            (Self::Result, OK) | (Self::Rows, END_OF_ROWS) if !packet.goes_on() => {
                let status = integer(integer(rest)?.1)?.1.first()?;
                *in_transaction = status & IN_TRANSACTION != 0;
                match status & MORE_RESULTS {
                    0 => Self::Nothing,
                    _ => Self::Result,
                }
            }
            (Self::Result, _) => definitions(integer(&packet.body)?.0, true),
            (Self::Statement, _) => {
                let count = |at| {
                    Some(u64::from(u16::from_le_bytes(
                        *rest.get(at..)?.first_chunk()?,
                    )))
                };
                definitions(count(4)? + count(6)?, false)
            }
            (Self::Definitions(count, has_rows), _) => definitions(count - 1, has_rows),
            (same, _) => same,
        })
    }
}
