//! The part of a file's bytes that is safe to read.

use std::future::ready;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};

use crate::flow::batch::LARGEST_PARCEL;
use crate::flow::refused;
use crate::{Error, Reply, Result};

pub(super) type Bytes = BoxStream<'static, Result<Vec<u8>>>;

/// What the reply says that its file has.
pub(super) fn announced_size(reply: &Reply) -> Option<u64> {
    reply.metadata().get("size")?.parse().ok()
}

pub(super) fn wrong_size(origin: &str) -> Error {
    refused(format!(
        "{origin}: it does not have the size that its folder lists"
    ))
}

/// Fails where the file has grown past its announced size, since its new end may be half a row.
pub(super) fn as_announced(reply: Reply, origin: String) -> Bytes {
    let mut left = announced_size(&reply).unwrap_or(u64::MAX);
    let check = move |item: Result<crate::Item>| {
        let piece = item?.into_bytes()?;
        left = (left.checked_sub(piece.len() as u64)).ok_or_else(|| wrong_size(&origin))?;
        Ok(piece)
    };
    reply.map(check).boxed()
}

pub(super) fn first(bytes: Bytes, mut count: u64) -> Bytes {
    let cut = move |mut piece: Vec<u8>| {
        piece.truncate(count.try_into().unwrap_or(usize::MAX));
        count -= piece.len() as u64;
        piece
    };
    without_empty_pieces(bytes.map_ok(cut).boxed())
}

/// Leaves out a last line that has no end.
pub(super) fn whole_lines(bytes: Bytes) -> Bytes {
    let mut held = Vec::new();
    let cut = move |mut piece: Vec<u8>| {
        let rest = memchr::memrchr(b'\n', &piece).map(|at| piece.split_off(at + 1));
        held.extend(piece);
        match rest {
            Some(rest) => std::mem::replace(&mut held, rest),
            // The reader refuses a row of this size.
            None if held.len() > LARGEST_PARCEL => std::mem::take(&mut held),
            None => Vec::new(),
        }
    };
    without_empty_pieces(bytes.map_ok(cut).boxed())
}

pub(super) fn after(start: Vec<u8>, bytes: Bytes) -> Bytes {
    let start = futures_util::stream::once(ready(Ok(start)));
    without_empty_pieces(start.chain(bytes).boxed())
}

/// Takes pieces until it has `least` bytes, or all.
pub(super) async fn opening(bytes: &mut Bytes, least: usize) -> Result<Vec<u8>> {
    let mut opening = Vec::new();
    while opening.len() < least
        && let Some(piece) = bytes.try_next().await?
    {
        opening.extend(piece);
    }
    Ok(opening)
}

fn without_empty_pieces(bytes: Bytes) -> Bytes {
    bytes.try_filter(|piece| ready(!piece.is_empty())).boxed()
}
