//! Where the bytes of a file that is read go.

use xxhash_rust::xxh3::Xxh3Default;

use super::Stat;
use crate::adapter::ReplyWriter;

/// A get's reply, or the digest of a file that a put is compared with.
pub(crate) struct Download<'a> {
    pub(super) reply: &'a ReplyWriter,
    pub(super) digest: Option<Box<Xxh3Default>>,
}

impl Download<'_> {
    /// Gives a file's size and time as the reply's metadata.
    pub(crate) fn announce(&self, stat: &Stat) {
        if self.digest.is_some() {
            return;
        }
        if let Some(size) = stat.size {
            self.reply.set_meta("size", size.to_string());
        }
        if let Some(time) = stat.time() {
            self.reply.set_meta("modified", time);
        }
    }

    pub(crate) async fn send(&mut self, piece: Vec<u8>) {
        match &mut self.digest {
            Some(digest) => {
                digest.update(&piece);
                self.reply.progress();
            }
            None => self.reply.send(piece).await,
        }
    }
}
