//! Finding the declaration of an exclusive queue among the frames that the driver sends.
//!
//! Such a queue belongs to its connection, not to a channel, and the driver does not tell of it.

/// What a client sends before its first frame.
const PROTOCOL_HEADER: usize = 8;

const METHOD_FRAME: u8 = 1;

/// The class and method of `queue.declare`.
const DECLARE: [u8; 4] = [0, 50, 0, 10];

/// It follows `passive` and `durable`.
const EXCLUSIVE: u8 = 0b100;

pub(super) struct Scanner {
    /// The start of a frame, until it tells what the frame is.
    start: Vec<u8>,
    /// How many bytes come before the next frame.
    skip: usize,
}

impl Scanner {
    pub(super) fn new() -> Self {
        Self {
            start: Vec::new(),
            skip: PROTOCOL_HEADER,
        }
    }

    /// Takes the next bytes that were sent, and says whether they declare an exclusive queue.
    pub(super) fn scan(&mut self, mut bytes: &[u8]) -> bool {
        let mut found = false;
        loop {
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            let Some((byte, rest)) = bytes[skipped..].split_first() else {
                return found;
            };
            bytes = rest;
            self.start.push(*byte);
            let [kind, _, _, a, b, c, d, ref payload @ ..] = self.start[..] else {
                continue;
            };
            if let Some(is_exclusive) = declares_exclusive(kind, payload) {
                found |= is_exclusive;
                // One byte ends each frame.
                let size = u32::from_be_bytes([a, b, c, d]) as usize + 1;
                self.skip = size.saturating_sub(payload.len());
                self.start.clear();
            }
        }
    }
}

/// `None` if that takes more of the payload to tell.
fn declares_exclusive(kind: u8, payload: &[u8]) -> Option<bool> {
    if kind != METHOD_FRAME || *payload.first_chunk()? != DECLARE {
        return Some(false);
    }
    // Two reserved bytes, and then the name after its length.
    let name = usize::from(*payload.get(6)?);
    Some(payload.get(7 + name)? & EXCLUSIVE != 0)
}

#[test]
fn only_an_exclusive_declaration_is_found_however_the_frames_are_cut() {
    let frame = |kind, payload: &[u8]| {
        let size = (payload.len() as u32).to_be_bytes();
        [&[kind, 0, 1], &size[..], payload, &[0xce]].concat()
    };
    let declare = |flags| [&DECLARE[..], &[0, 0, 2, b'q', 4, flags, 0, 0, 0, 0]].concat();
    for (flags, is_exclusive) in [(0b1011, false), (0b100, true)] {
        let (heartbeat, body) = (frame(8, b""), frame(3, &frame(1, &declare(EXCLUSIVE))));
        let last = frame(1, &declare(flags));
        let sent = [&b"AMQP\0\0\x09\x01"[..], &heartbeat, &body, &last].concat();
        for size in 1..=sent.len() {
            let mut scanner = Scanner::new();
            let found = sent.chunks(size).filter(|piece| scanner.scan(piece));
            assert_eq!(found.count(), usize::from(is_exclusive), "{size}");
        }
    }
}
