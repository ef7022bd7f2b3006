//! Reading a folder.

use super::packet::{FOR_READING, Field, Op, Reply};
use super::remote::{Remote, join};
use crate::adapters::files::{Entry, Fault, FilePath, Kind, Listing};

/// How many entries are asked about at once. A probe holds a handle for each.
const BATCH: usize = 16;

impl Remote {
    /// A get has shown that `path` is under the root.
    pub(super) async fn entries(&mut self, path: &FilePath, probe: bool) -> Result<Listing, Fault> {
        let folder = self.full(path);
        let opened = self.wire.ask_about(Op::OpenFolder, &folder);
        let handle = self.wire.handle(opened).await?;
        let mut listing = Listing::default();
        loop {
            let more = self.wire.ask_about(Op::ReadFolder, &handle);
            let names = match self.wire.reply(more).await? {
                Reply::Names(names) if !names.is_empty() => names,
                Reply::Names(_) | Reply::End => break,
                _ => return Err(self.wire.out_of_step()),
            };
            for (name, attributes) in names {
                listing.add(Entry::new(&name, attributes.stat))?;
            }
        }
        let links = (listing.entries.iter_mut()).filter(|entry| entry.stat.kind == Kind::Link);
        for batch in links.collect::<Vec<_>>().chunks_mut(BATCH) {
            self.follow(&folder, batch).await?;
        }
        if probe {
            for batch in listing.entries.chunks_mut(BATCH) {
                self.probe(&folder, batch).await?;
            }
        }
        Ok(listing)
    }

    async fn follow(&mut self, folder: &[u8], links: &mut [&mut Entry]) -> Result<(), Fault> {
        let looks: Vec<_> = (links.iter())
            .map(|link| self.look(&join(folder, &link.name)))
            .collect();
        for (link, look) in links.iter_mut().zip(looks) {
            link.stat = self.see(look).await.unwrap_or(link.stat);
        }
        self.wire.settle().await
    }

    async fn probe(&mut self, folder: &[u8], entries: &mut [Entry]) -> Result<(), Fault> {
        let mut attempts = Vec::new();
        for entry in entries {
            let full = join(folder, &entry.name);
            let for_file = [Field::Text(&full), FOR_READING, Field::Mode(None)];
            let opened = match entry.stat.kind {
                Kind::File => self.wire.ask(Op::Open, &for_file),
                Kind::Folder => self.wire.ask_about(Op::OpenFolder, &full),
                Kind::Link | Kind::Other => continue,
            };
            attempts.push((entry, opened));
        }
        for (entry, opened) in attempts {
            if let Err(Fault::Refused(cause)) = self.wire.handle(opened).await {
                entry.denied = Some(cause.to_string());
            }
        }
        self.wire.settle().await
    }
}
