//! The protocol's messages as bytes: finding them, taking them apart and writing them.

use std::hash::{BuildHasher, RandomState};

use bytes::{BufMut, Bytes, BytesMut};

/// A tag and a length.
pub(crate) const HEADER: usize = 5;

/// Enough of a body for a command's tag, or an error's severity and code.
pub(super) const HEAD: usize = 59;

/// Finds the server's messages, wherever the reads happen to end.
pub(super) struct Splitter {
    /// The header and head of the present message, as far as they have come.
    kept: [u8; HEADER + HEAD],
    /// How much of the present message has come.
    seen: usize,
}

impl Default for Splitter {
    fn default() -> Self {
        let kept = [0; HEADER + HEAD];
        Self { kept, seen: 0 }
    }
}

impl Splitter {
    /// Calls `found` with the tag and head of each message that ends in `bytes`.
    pub(super) fn feed(&mut self, mut bytes: &[u8], mut found: impl FnMut(u8, &[u8])) {
        while !bytes.is_empty() {
            // Most messages come whole, and need no copy.
            if self.seen == 0
                && let Some((whole, rest)) = split_message(bytes)
            {
                found(whole[0], head(whole));
                bytes = rest;
                continue;
            }
            let (part, rest) = bytes.split_at(self.missing().min(bytes.len()));
            let room = self.kept.get_mut(self.seen..).unwrap_or_default();
            let length = room.len().min(part.len());
            room[..length].copy_from_slice(&part[..length]);
            (self.seen, bytes) = (self.seen + part.len(), rest);
            if self.missing() == 0 {
                let kept = &self.kept[..self.seen.min(HEADER + HEAD)];
                found(kept[0], head(kept));
                self.seen = 0;
            }
        }
    }

    pub(super) fn is_between_messages(&self) -> bool {
        self.seen == 0
    }

    /// The size of the present message, as far as is known.
    pub(super) fn size(&self) -> usize {
        size(&self.kept[..self.seen.min(HEADER)]).unwrap_or(HEADER)
    }

    /// How much of that is still to come.
    pub(super) fn missing(&self) -> usize {
        self.size() - self.seen
    }
}

/// The beginning of a message's body, or all of a setting's report.
pub(super) fn head(message: &[u8]) -> &[u8] {
    match message[0] {
        b'S' => &message[HEADER..],
        _ => &message[HEADER..message.len().min(HEADER + HEAD)],
    }
}

/// The whole size of the message that `bytes` begin with, if its header is there.
pub(crate) fn size(bytes: &[u8]) -> Option<usize> {
    let length = u32::from_be_bytes(*bytes.get(1..)?.first_chunk()?);
    Some((length as usize).saturating_add(1).max(HEADER))
}

/// The first message with its header, if all of it is there, and what follows it.
pub(crate) fn split_message(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    bytes.split_at_checked(size(bytes)?)
}

/// Takes the first message out of `buffer`, if all of it is there.
pub(super) fn next_message(buffer: &mut BytesMut) -> Option<(u8, Bytes)> {
    let message = buffer.split_to(split_message(buffer)?.0.len()).freeze();
    Some((message[0], message.slice(HEADER..)))
}

/// Gives the memory of an empty buffer back, so that an idle connection holds none.
pub(crate) fn release(buffer: &mut BytesMut) {
    if buffer.is_empty() {
        *buffer = BytesMut::new();
    }
}

/// What stands before the first zero byte, and after it.
pub(crate) fn split_name(bytes: &[u8]) -> (&[u8], &[u8]) {
    match bytes.iter().position(|&byte| byte == 0) {
        Some(end) => (&bytes[..end], &bytes[end + 1..]),
        None => (bytes, &[]),
    }
}

/// A field of an error.
pub(crate) fn field(fields: &[u8], name: u8) -> Option<&[u8]> {
    (fields.split(|&byte| byte == 0)).find_map(|field| field.strip_prefix(&[name]))
}

/// Whether the server closes the connection after an error with these fields.
pub(crate) fn is_fatal(fields: &[u8]) -> bool {
    let severity = field(fields, b'V').or_else(|| field(fields, b'S'));
    matches!(severity, Some(b"FATAL" | b"PANIC"))
}

/// Of the body of a DataRow, unless that is null or missing.
pub(crate) fn first_column(row: &[u8]) -> Option<&[u8]> {
    let (length, rest) = row.get(2..)?.split_first_chunk()?;
    rest.get(..usize::try_from(i32::from_be_bytes(*length)).ok()?)
}

pub(crate) fn put(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    let length = parts.iter().map(|part| part.len()).sum::<usize>();
    out.reserve(HEADER + length);
    out.put_u8(tag);
    out.put_u32(length as u32 + 4);
    parts.iter().for_each(|part| out.put_slice(part));
}

/// A random suffix for the names of one connection's statements, with their zero byte. Every
/// process's driver counts from `s0`, so a pooler that shares sessions would otherwise have one
/// client run another's statement.
pub(crate) struct Names(Vec<u8>);

impl Names {
    pub(super) fn new() -> Self {
        Self(format!("_{:016x}\0", RandomState::new().hash_one(())).into())
    }

    /// The name of a statement that is not the driver's.
    pub(crate) fn own(&self, name: &str) -> Vec<u8> {
        [name.as_bytes(), &self.0].concat()
    }

    /// Writes a message of the driver's, with the suffix on any statement that it names.
    pub(super) fn put(&self, out: &mut BytesMut, tag: u8, body: &[u8]) {
        let start = match (tag, body) {
            (b'P', _) => 0,
            (b'B', _) => body.len() - split_name(body).1.len(),
            (b'D' | b'C', [b'S', ..]) => 1,
            _ => return put(out, tag, &[body]),
        };
        match split_name(&body[start..]) {
            ([], _) => put(out, tag, &[body]),
            (name, rest) => put(out, tag, &[&body[..start], name, &self.0, rest]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_found_wherever_the_reads_end() {
        let long = [b'x'; 300];
        let messages: [(u8, &[u8]); 4] = [(b'2', b""), (b'D', &long), (b'S', b""), (b'Z', b"T")];
        let mut bytes = Vec::new();
        for (tag, body) in messages {
            bytes.push(tag);
            bytes.extend((body.len() as u32 + 4).to_be_bytes());
            bytes.extend(body);
        }
        let expected = messages.map(|(tag, body)| (tag, body[..body.len().min(HEAD)].to_vec()));
        for step in 1..=bytes.len() {
            let (mut splitter, mut found) = (Splitter::default(), Vec::new());
            for piece in bytes.chunks(step) {
                splitter.feed(piece, |tag, head| found.push((tag, head.to_vec())));
            }
            assert_eq!(found, expected, "in pieces of {step}");
        }
    }

    #[test]
    fn every_mention_of_a_statement_gets_the_suffix_and_the_unnamed_one_none() {
        let names = Names(b"_x\0".to_vec());
        for (tag, body, expected) in [
            (b'P', &b"s1\0sql\0\0\0"[..], &b"s1_x\0sql\0\0\0"[..]),
            (b'P', b"\0sql\0\0\0", b"\0sql\0\0\0"),
            (b'B', b"p1\0s1\0rest", b"p1\0s1_x\0rest"),
            (b'D', b"Ss1\0", b"Ss1_x\0"),
            (b'C', b"Ss1\0", b"Ss1_x\0"),
            (b'C', b"Pp1\0", b"Pp1\0"),
        ] {
            let mut out = BytesMut::new();
            names.put(&mut out, tag, body);
            assert_eq!(
                next_message(&mut out),
                Some((tag, expected.to_vec().into()))
            );
        }
    }
}
