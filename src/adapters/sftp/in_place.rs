//! Puts to a server that forbids renaming, as a drop box may.
//!
//! The temporary file is then on this machine, and the commit uploads it under its final name. So
//! the server never has a file that could be neither named nor removed.

use std::collections::VecDeque;
use std::io;

use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::packet::{AS_NEW, EMPTIED, Field, Op};
use super::remote::Remote;
use crate::adapters::files::{CHUNK, Fault, FilePath, Store, Upload};

impl Remote {
    pub(super) async fn hold(
        &mut self,
        path: &FilePath,
        upload: &mut Upload<'_>,
    ) -> Result<(), Fault> {
        // A missing folder must show while the body is untouched.
        self.stat(&path.parent()).await?;
        let mut file = File::from_std(tempfile::tempfile().map_err(local)?);
        while let Some(piece) = upload.next().await? {
            file.write_all(&piece).await.map_err(local)?;
        }
        file.flush().await.map_err(local)?;
        file.rewind().await.map_err(local)?;
        self.held.insert(path.clone(), file);
        Ok(())
    }

    pub(super) async fn write_in_place(
        &mut self,
        from: &FilePath,
        to: &FilePath,
        replace: bool,
    ) -> Result<(), Fault> {
        let is_taken = self.holder(to).await.map_err(Fault::not_begun)?.is_some();
        match (is_taken, replace) {
            (true, false) => return Err(Fault::Exists),
            // To open a link is to follow it, which must not leave the root.
            (true, true) => drop(self.stat(to).await.map_err(Fault::not_begun)?),
            (false, _) => {}
        }
        let mut file = self.held.remove(from).ok_or(Fault::Missing)?;
        let (full, how) = (self.full(to), if is_taken { EMPTIED } else { AS_NEW });
        let opened = (self.wire).ask(Op::Open, &[Field::Text(&full), how, Field::Mode(None)]);
        let handle = self.wire.handle(opened).await?;
        let written = self.copy(&mut file, &handle).await;
        let _ = self.wire.settle().await;
        match written {
            Err(fault) if fault.is_fatal() || is_taken || self.remove(to).await.is_err() => Err(
                Fault::Lost(format!("{fault}; a part of it may be on the server")),
            ),
            outcome => outcome,
        }
    }

    async fn copy(&mut self, file: &mut File, handle: &[u8]) -> Result<(), Fault> {
        let (mut piece, mut offset, mut writes) = (vec![0; CHUNK], 0, VecDeque::new());
        while let length @ 1.. = file.read(&mut piece).await.map_err(local)? {
            (self.write_piece(handle, &piece[..length], offset, &mut writes)).await?;
            offset += length as u64;
        }
        writes.push_back(self.wire.close(handle));
        for write in writes {
            self.wire.done(write).await?;
        }
        Ok(())
    }
}

fn local(error: io::Error) -> Fault {
    Fault::down(format!(
        "the server forbids renaming, and this machine cannot hold the file meanwhile: {error}"
    ))
}
