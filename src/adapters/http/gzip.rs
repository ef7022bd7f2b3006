//! A reply with `Content-Encoding: gzip`, decoded as it comes.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::response::Parts;
use http::{Method, StatusCode};

pub(super) struct Gunzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    input: Bytes,
    /// An empty body is no gzip stream, and no fault either.
    has_begun: bool,
}

impl Gunzip {
    /// The decoder that a reply needs. Its head then describes the decoded body.
    pub(super) fn of(head: &mut Parts, method: &Method) -> Option<Box<Self>> {
        let mut codings = head.headers.get_all(CONTENT_ENCODING).iter();
        let coding = codings.next().filter(|_| codings.next().is_none())?;
        let is_gzip = [&b"gzip"[..], b"x-gzip"]
            .iter()
            .any(|name| coding.as_bytes().eq_ignore_ascii_case(name));
        if !is_gzip || method == Method::HEAD || head.status == StatusCode::PARTIAL_CONTENT {
            return None;
        }
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
        Some(Box::new(Self {
            decoder: MultiGzDecoder::new(Vec::new()),
            input: Bytes::new(),
            has_begun: false,
        }))
    }

    /// Takes the next piece of the body, once [`next`](Self::next) has given `None`.
    pub(super) fn feed(&mut self, piece: Bytes) {
        self.has_begun |= !piece.is_empty();
        self.input = piece;
    }

    /// Some tens of KiB at most, however well they were compressed. `None` if it needs more input.
    pub(super) fn next(&mut self) -> io::Result<Option<Bytes>> {
        while self.decoder.get_ref().is_empty() && !self.input.is_empty() {
            match self.decoder.write(&self.input)? {
                0 => return Err(io::ErrorKind::InvalidData.into()),
                used => self.input.advance(used),
            }
            if self.input.is_empty() && self.decoder.header().is_some() {
                self.decoder.flush()?;
            }
        }
        let output = std::mem::take(self.decoder.get_mut());
        Ok((!output.is_empty()).then(|| output.into()))
    }

    /// Checks the end of the stream. [`next`](Self::next) gives what was left.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        match self.has_begun {
            true => self.decoder.try_finish(),
            false => Ok(()),
        }
    }
}
