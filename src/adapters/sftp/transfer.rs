//! Reading and writing a file, with enough requests under way to hide the round trips.

use std::collections::VecDeque;

use super::packet::{AS_NEW, FOR_READING, Field, Op, Reply};
use super::remote::Remote;
use super::wire::Ticket;
use crate::adapters::files::{
    Download, Fault, FilePath, Kind, Stat, Upload, mode_for_another_group,
};

/// The most bytes that are asked for or sent, and not answered yet.
const WINDOW: usize = 2 << 20;

impl Remote {
    fn most_requests(&self) -> usize {
        (WINDOW / self.piece).min(64)
    }

    pub(super) async fn download(
        &mut self,
        path: &FilePath,
        download: &mut Download<'_>,
    ) -> Result<Stat, Fault> {
        let full = self.full(path);
        let look = self.look(&full);
        let stat = self.see(look).await?;
        // Opening a pipe would stop the server.
        if stat.kind != Kind::File {
            return Ok(stat);
        }
        let fields = [Field::Text(&full), FOR_READING, Field::Mode(None)];
        let opened = self.wire.ask(Op::Open, &fields);
        let handle = self.wire.handle(opened).await?;
        download.announce(&stat);

        // Asking for one byte more than is expected shows the end without a further round trip.
        let mut end = stat.size.unwrap_or(u64::MAX).saturating_add(1);
        let (mut asked, mut reads) = (0, VecDeque::new());
        loop {
            if reads.is_empty() && asked == end {
                end = u64::MAX;
            }
            while reads.len() < self.most_requests() && asked < end {
                let length = (end - asked).min(self.piece as u64);
                reads.push_back(self.ask_to_read(&handle, asked, asked + length));
                asked += length;
            }
            let Some((ticket, from, to)) = reads.pop_front() else {
                return Ok(stat);
            };
            let data = match self.wire.reply(ticket).await? {
                Reply::End => return Ok(stat),
                Reply::Data(data) if (1..=to - from).contains(&(data.len() as u64)) => data,
                _ => return Err(self.wire.out_of_step()),
            };
            let reached = from + data.len() as u64;
            download.send(data.to_vec()).await;
            if reached < to {
                if Some(reached) == stat.size {
                    return Ok(stat);
                }
                reads.push_front(self.ask_to_read(&handle, reached, to));
            }
        }
    }

    fn ask_to_read(&mut self, handle: &[u8], from: u64, to: u64) -> (Ticket, u64, u64) {
        let length = Field::Word((to - from) as u32);
        let fields = [Field::Text(handle), Field::Long(from), length];
        (self.wire.ask(Op::Read, &fields), from, to)
    }

    /// Gives an open file to `group`, and says whether it now has that group.
    async fn give_to(&mut self, handle: &[u8], group: u32) -> bool {
        let found = self.wire.ask_about(Op::StatOpen, handle);
        match self.wire.attributes(found).await.map(|found| found.owner) {
            Ok(Some((_, present))) if present == group => true,
            Ok(Some((user, _))) => {
                let fields = [Field::Text(handle), Field::Owner(user, group)];
                let set = self.wire.ask(Op::SetAttributes, &fields);
                self.wire.done(set).await.is_ok()
            }
            _ => false,
        }
    }

    /// Sends bytes that belong at `offset`, and adds to the `writes` that are not answered yet.
    pub(super) async fn write_piece(
        &mut self,
        handle: &[u8],
        bytes: &[u8],
        mut offset: u64,
        writes: &mut VecDeque<Ticket>,
    ) -> Result<(), Fault> {
        // Equal parts, so that a piece just over the server's limit leaves no sliver.
        let part = bytes.len().div_ceil(bytes.len().div_ceil(self.piece));
        for part in bytes.chunks(part) {
            if writes.len() >= self.most_requests()
                && let Some(oldest) = writes.pop_front()
            {
                self.wire.done(oldest).await?;
            }
            let fields = [Field::Text(handle), Field::Long(offset), Field::Text(part)];
            writes.push_back(self.wire.ask(Op::Write, &fields));
            offset += part.len() as u64;
        }
        Ok(())
    }

    pub(super) async fn upload(
        &mut self,
        path: &FilePath,
        upload: &mut Upload<'_>,
    ) -> Result<(), Fault> {
        let old = (self.wire).ask_about(Op::Stat, &self.full(upload.destination));
        self.confine_parent(path).await?;
        if !self.may_rename(path).await? {
            return self.hold(path, upload).await;
        }
        // At no time is the new file easier to read than the one that it is to replace.
        let old = self.wire.attributes(old).await.ok();
        let old = old.filter(|old| old.stat.kind == Kind::File);
        let (mode, owner) = old.map_or((None, None), |old| (old.mode, old.owner));
        let (full, narrow) = (self.full(path), mode.map(mode_for_another_group));
        let opened = (self.wire).ask(Op::Open, &[Field::Text(&full), AS_NEW, Field::Mode(narrow)]);
        let handle = self.wire.handle(opened).await?;
        let handle_field = Field::Text(&handle);
        let mode = match owner {
            Some((_, group)) if mode != narrow && !self.give_to(&handle, group).await => narrow,
            _ => mode,
        };
        if mode.is_some() {
            // This gives back what the umask took, where the server allows it.
            let set = (self.wire).ask(Op::SetAttributes, &[handle_field, Field::Mode(mode)]);
            self.wire.ignore(set);
        }

        let (mut offset, mut writes) = (0, VecDeque::new());
        while let Some(bytes) = upload.next().await? {
            self.write_piece(&handle, &bytes, offset, &mut writes)
                .await?;
            offset += bytes.len() as u64;
            if !upload.has_ended() {
                self.wire.flush().await?;
            }
        }
        // A server may report a failed write as late as the close.
        writes.push_back(self.wire.close(&handle));
        for write in writes {
            self.wire.done(write).await?;
            upload.progress();
        }
        Ok(())
    }
}
