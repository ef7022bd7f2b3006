//! The operations on files, as FTP commands.

use futures_util::future::join;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::control::{Control, Reply};
use super::data::{self, Data, Passive};
use super::listing;
use super::tickets::Tickets;
use crate::adapters::files::{
    CHUNK, Download, Fault, FilePath, Kind, Listing, Stat, Store, Upload,
};

/// The longest line of a listing, in bytes.
const LONGEST_LINE: usize = 8 * 1024;

/// A folder on a server. Every command has an absolute path, so none depends on the working folder,
/// and no name can pass for an option or for `~`.
pub(crate) struct Remote {
    pub(super) control: Control,
    pub(super) passive: Passive,
    /// With TLS.
    pub(super) tickets: Option<Tickets>,
    /// The commands of `on_connect` and `after_connect`, for a new login.
    pub(super) setup: Vec<String>,
    pub(super) root: String,
    /// The server has MLST and MLSD.
    pub(super) has_facts: bool,
    /// They tell a file's permissions.
    pub(super) has_mode_fact: bool,
    /// The working folder may no longer be the root.
    pub(super) has_moved: bool,
    /// The server may be waiting for the new name of a file that is to be moved.
    pub(super) is_renaming: bool,
    /// The first line of its greeting.
    pub(super) banner: String,
}

impl Remote {
    pub(super) fn command(&self, verb: &str, path: &FilePath) -> Result<String, Fault> {
        match path.as_str() {
            "" => Ok(format!("{verb} {}", self.root)),
            path if path.contains(['\r', '\n']) => {
                Err(Fault::refused("FTP cannot carry a name with a line break"))
            }
            path => Ok(format!("{verb} {}/{path}", self.root.trim_end_matches('/'))),
        }
    }

    pub(super) async fn ask(&mut self, verb: &str, path: &FilePath) -> Result<Reply, Fault> {
        self.control.ask(&self.command(verb, path)?).await
    }

    async fn enter(&mut self, path: &FilePath) -> Result<Reply, Fault> {
        self.has_moved = true;
        self.ask("CWD", path).await
    }

    /// Undoes what gets and puts have done to the working folder.
    pub(super) async fn return_to_root(&mut self) -> Result<(), Fault> {
        if self.has_moved {
            self.enter(&FilePath::default()).await?.accepted()?;
            self.has_moved = false;
        }
        Ok(())
    }

    /// For a server without MLST, and for a link, which these commands follow.
    async fn stat_by_parts(&mut self, path: &FilePath) -> Result<Stat, Fault> {
        let size = self.ask("SIZE", path).await?;
        if size.code != 213 {
            return match self.enter(path).await?.code {
                ..300 => Ok(Stat::of(Kind::Folder)),
                _ => Err(self.absence(size, path)),
            };
        }
        let time = self.ask("MDTM", path).await?;
        Ok(Stat {
            size: size.value().trim().parse().ok(),
            modified: listing::time(time.value().trim()),
            ..Stat::of(Kind::File)
        })
    }

    /// Why a look found nothing. 550 stands for a missing file and for a forbidden one alike.
    fn absence(&self, reply: Reply, path: &FilePath) -> Fault {
        // A reply may repeat the path, whose words are not the server's.
        let asked = self.command("", path).unwrap_or_default();
        let text = reply.text.replace(asked.trim(), "").to_ascii_lowercase();
        let forbids = ["denied", "permi", "privilege", "outside"]
            .iter()
            .any(|word| text.contains(word));
        match reply.code {
            550 if !forbids => Fault::Missing,
            _ => reply.accepted().err().unwrap_or(Fault::Missing),
        }
    }

    async fn open_upload(&mut self, path: &FilePath) -> Result<Data, Fault> {
        let command = self.command("STOR", path)?;
        self.renew_tickets().await?;
        self.passive.open(&mut self.control, &command).await
    }

    async fn open_listing(&mut self, path: &FilePath) -> Result<Data, Fault> {
        self.renew_tickets().await?;
        if self.has_facts {
            let command = self.command("MLSD", path)?;
            return self.passive.open(&mut self.control, &command).await;
        }
        // LIST would take a path for a pattern.
        self.enter(path).await?.accepted()?;
        match self.passive.open(&mut self.control, "LIST -a").await {
            Err(Fault::Refused(_)) => self.passive.open(&mut self.control, "LIST").await,
            outcome => outcome,
        }
    }

    /// Fails unless the file has changed since it was `announced` with more than has come.
    async fn check_shortfall(
        &mut self,
        path: &FilePath,
        announced: Stat,
        received: u64,
        ended_well: bool,
    ) -> Result<(), Fault> {
        match announced.size.filter(|size| received < *size) {
            Some(size) if !ended_well || self.stat(path).await? == announced => Err(Fault::down(
                format!("the data ended after {received} of {size} bytes"),
            )),
            _ => Ok(()),
        }
    }
}

impl Store for Remote {
    async fn read(&mut self, path: &FilePath, to: &mut Download<'_>) -> Result<Stat, Fault> {
        let command = self.command("RETR", path)?;
        self.renew_tickets().await?;
        let address = self.passive.listen(&mut self.control).await?;
        // The look shares its round trip with the connect.
        let (socket, looked) = join(data::connect(address), self.stat(path)).await;
        // A server may send a file that it will not describe.
        let stat = match looked.clone() {
            Ok(stat) if stat.kind == Kind::File => stat,
            Ok(stat) => return Ok(stat),
            Err(fault) if fault.is_fatal() => return Err(fault),
            _ => Stat::of(Kind::File),
        };
        let mut data = match self
            .passive
            .begin(&mut self.control, &command, socket?)
            .await
        {
            Err(Fault::Refused(_)) if matches!(looked, Err(Fault::Missing)) => {
                return Err(Fault::Missing);
            }
            outcome => outcome?,
        };
        to.announce(&stat);
        let mut received = 0;
        let read = loop {
            let expected = stat.size.and_then(|size| size.checked_sub(received));
            let room = expected.map_or(CHUNK, |left| left.clamp(1024, CHUNK as u64) as usize);
            let mut piece = Vec::with_capacity(room);
            match data.read_buf(&mut piece).await {
                Ok(length @ 1..) => received += length as u64,
                end => break end.map(drop),
            }
            // A scope may hold many pieces, and counts only their lengths.
            piece.shrink_to_fit();
            to.send(piece).await;
        };
        let (_, ended_well) = data::end_download(&mut self.control, data, read).await?;
        self.check_shortfall(path, stat, received, ended_well)
            .await?;
        Ok(stat)
    }

    async fn write(&mut self, path: &FilePath, upload: &mut Upload<'_>) -> Result<(), Fault> {
        // Refused now, and not by the rename after the whole transfer.
        self.command("RNTO", upload.destination)?;
        let mode = self.prepare_replacement(upload.destination, path).await?;
        let mut data = self.open_upload(path).await?;
        let mut sent = 0;
        let written = loop {
            match upload.next().await {
                Ok(Some(piece)) => {
                    sent += piece.len() as u64;
                    if let Err(error) = data.write_all(&piece).await {
                        break Err(error);
                    }
                }
                Ok(None) => break Ok(()),
                Err(fault) => {
                    let _ = data::end_upload(&mut self.control, data, Ok(())).await;
                    return Err(fault);
                }
            }
        };
        data::end_upload(&mut self.control, data, written).await?;
        if let Some(mode) = mode {
            self.keep_mode(path, mode).await?;
        }
        // A server takes any close of the data connection for the end of the file.
        let size = self.ask("SIZE", path).await?;
        match size.value().trim().parse::<u64>() {
            Ok(stored) if size.code == 213 && stored < sent => Err(Fault::down(format!(
                "the server got only {stored} of {sent} bytes"
            ))),
            _ => Ok(()),
        }
    }

    async fn touch(&mut self, path: &FilePath) -> Result<(), Fault> {
        let empty = self.open_upload(path).await?;
        data::end_upload(&mut self.control, empty, Ok(())).await
    }

    async fn list(&mut self, path: &FilePath, _probe: bool) -> Result<Listing, Fault> {
        let mut data = BufReader::new(self.open_listing(path).await?);
        let parse = if self.has_facts {
            listing::from_facts
        } else {
            listing::from_columns
        };
        let (mut listing, mut line) = (Listing::default(), Vec::new());
        // The reply of a listing that is given up on is left to the next command.
        let read = loop {
            line.clear();
            let mut bounded = (&mut data).take(LONGEST_LINE as u64);
            match bounded.read_until(b'\n', &mut line).await {
                Ok(LONGEST_LINE) => {
                    return Err(Fault::refused("the listing has a line of 8 KiB or more"));
                }
                Ok(1..) => {}
                end => break end.map(drop),
            }
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            if let Some(entry) = parse(text).filter(|_| !text.is_empty()) {
                listing.add(entry)?;
            }
        };
        let (reply, _) = data::end_download(&mut self.control, data.into_inner(), read).await?;
        // Pure-FTPd stops at its limit, and tells so only in words.
        listing.cut = reply.text.contains("truncated").then(|| reply.to_string());
        for entry in listing
            .entries
            .iter_mut()
            .filter(|entry| entry.stat.kind == Kind::Link)
        {
            let Ok(name) = str::from_utf8(&entry.name) else {
                continue;
            };
            match self.stat(&path.join(name)).await {
                Ok(stat) => entry.stat = stat,
                Err(fault) if fault.is_fatal() => return Err(fault),
                Err(_) => {}
            }
        }
        Ok(listing)
    }

    async fn stat(&mut self, path: &FilePath) -> Result<Stat, Fault> {
        if self.has_facts {
            let reply = self.ask("MLST", path).await?;
            if reply.code >= 400 {
                return Err(self.absence(reply, path));
            }
            let line = reply.text.lines().nth(1).unwrap_or("");
            let stat = listing::stat(line.split_whitespace().next().unwrap_or(""));
            if stat.kind != Kind::Link {
                return Ok(stat);
            }
        }
        self.stat_by_parts(path).await
    }

    async fn rename(&mut self, from: &FilePath, to: &FilePath, replace: bool) -> Result<(), Fault> {
        let command = self.command("RNTO", to)?;
        // FTP has no rename that spares a name which is taken.
        if !replace {
            match self.stat(to).await {
                Ok(_) => return Err(Fault::Exists),
                Err(Fault::Missing) => {}
                Err(fault) => return Err(fault.not_begun()),
            }
        }
        // Only a temporary file stays in its folder, and a reset removes that.
        self.is_renaming = from.parent() != to.parent();
        let outcome = match self.ask("RNFR", from).await.and_then(Reply::accepted) {
            Ok(_) => self.control.run(&command).await.map(drop),
            Err(fault) => Err(fault.not_begun()),
        };
        self.is_renaming = false;
        outcome
    }

    async fn remove(&mut self, path: &FilePath) -> Result<(), Fault> {
        self.ask("DELE", path).await?.accepted().map(drop)
    }

    async fn make_folder(&mut self, path: &FilePath) -> Result<(), Fault> {
        self.ask("MKD", path).await?.accepted().map(drop)
    }

    async fn remove_folder(&mut self, path: &FilePath) -> Result<(), Fault> {
        self.ask("RMD", path).await?.accepted().map(drop)
    }
}
