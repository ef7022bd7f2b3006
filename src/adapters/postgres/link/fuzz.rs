//! The same messages are found however the bytes are cut.

use super::frame::Splitter;
pub(crate) use super::pooler::fuzz::pooler;
use super::session::Session;
use crate::fuzz::pieces;

fn messages<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<(u8, Vec<u8>)> {
    let (mut splitter, mut found) = (Splitter::default(), Vec::new());
    for piece in pieces {
        splitter.feed(piece, |tag, head| found.push((tag, head.to_vec())));
    }
    found
}

pub(crate) fn wire(input: &[u8]) {
    let whole = messages([input]);
    assert_eq!(messages(pieces(input)), whole);
    let mut session = Session::default();
    for (tag, head) in whole {
        match tag.checked_sub(0x80) {
            Some(tag) => session.sent(tag, &head),
            None => session.received(tag, &head),
        }
    }
}
