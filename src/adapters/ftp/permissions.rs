//! Giving a new file the permissions of the one that it replaces.
//!
//! `STOR` takes no mode, but keeps that of a file which is there. So an empty file is stored first,
//! and has its mode before it has any content.

use super::listing;
use super::remote::Remote;
use crate::adapters::files::{Fault, FilePath, Store, mode_for_another_group};

/// A file's permission bits, and its group as the server names it.
#[derive(Debug, PartialEq)]
struct Permissions {
    mode: u32,
    group: Option<String>,
}

impl Remote {
    /// Makes `new` empty and no easier to read than `old`, if the server shows permissions for that.
    /// Gives the mode for [`keep_mode`](Self::keep_mode).
    pub(super) async fn prepare_replacement(
        &mut self,
        old: &FilePath,
        new: &FilePath,
    ) -> Result<Option<u32>, Fault> {
        let Some(old) = self.permissions(old).await? else {
            return Ok(None);
        };
        self.touch(new).await?;
        let made = self.permissions(new).await?;
        let mode = match &made {
            Some(made) if made.group != old.group => mode_for_another_group(old.mode),
            _ => old.mode,
        };
        // The owner has yet to write it.
        self.change_mode(new, made, mode | 0o200).await?;
        Ok(Some(mode))
    }

    /// Follows the upload, for which some servers make a file of their own.
    pub(super) async fn keep_mode(&mut self, new: &FilePath, mode: u32) -> Result<(), Fault> {
        let made = self.permissions(new).await?;
        self.change_mode(new, made, mode).await
    }

    /// A refusal is a failure only if the file would be open to more users.
    async fn change_mode(
        &mut self,
        path: &FilePath,
        present: Option<Permissions>,
        mode: u32,
    ) -> Result<(), Fault> {
        let present = present.map(|present| present.mode);
        if present == Some(mode) {
            return Ok(());
        }
        let reply = self.ask(&format!("SITE CHMOD {mode:03o}"), path).await?;
        if reply.code < 300 || present.is_some_and(|present| present & !mode & 0o077 == 0) {
            return Ok(());
        }
        Err(reply.behind(Fault::refused(format!(
            "the new file would be open to more users than the old, since the server does not \
             take `SITE CHMOD`: {reply}"
        ))))
    }

    /// `None` unless there is a file whose permissions the server shows.
    async fn permissions(&mut self, path: &FilePath) -> Result<Option<Permissions>, Fault> {
        let verb = if self.has_mode_fact { "MLST" } else { "STAT" };
        let reply = self.ask(verb, path).await?;
        let mut lines = reply.text.lines().skip(1).filter(|_| reply.code < 300);
        Ok(match self.has_mode_fact {
            true => lines.next().and_then(from_facts),
            false => lines.find_map(|line| from_columns(line, path.as_str())),
        })
    }
}

fn from_facts(line: &str) -> Option<Permissions> {
    let facts = line.split_whitespace().next()?;
    listing::value(facts, "type").filter(|kind| kind.eq_ignore_ascii_case("file"))?;
    let digits = listing::value(facts, "unix.mode")?.trim_start_matches("0o");
    let group = listing::value(facts, "unix.group").or(listing::value(facts, "unix.gid"));
    Some(Permissions {
        mode: u32::from_str_radix(digits, 8).ok()? & 0o777,
        group: group.map(str::to_owned),
    })
}

/// From a line of `ls -l` that is about `path`. The server may have taken that for a pattern.
fn from_columns(line: &str, path: &str) -> Option<Permissions> {
    // Some servers put the reply's code before each line.
    let has_code = line.starts_with(|c: char| c.is_ascii_digit());
    let line = line.get(if has_code { 4 } else { 0 }..)?.trim_start();
    let name = listing::from_columns(line.as_bytes())?.name;
    if name.rsplit(|byte| *byte == b'/').next()? != path.rsplit('/').next()?.as_bytes() {
        return None;
    }
    let letters = line.strip_prefix('-')?.get(..9)?;
    let is_set = |letter: u8| u32::from(letter.is_ascii_lowercase());
    Some(Permissions {
        mode: (letters.bytes()).fold(0, |mode, letter| (mode << 1) | is_set(letter)),
        group: line.split_whitespace().nth(3).map(str::to_owned),
    })
}

#[test]
fn permissions_are_read_from_facts_and_from_the_files_own_line() {
    let of = |mode, group: &str| {
        Some(Permissions {
            mode,
            group: Some(group.to_owned()),
        })
    };
    assert_eq!(
        from_facts(" Type=file;UNIX.mode=0640;UNIX.group=5; /a"),
        of(0o640, "5")
    );
    assert_eq!(from_facts(" type=dir;unix.mode=0o700; /a"), None);
    for line in [
        "-rwsr-S--x 1 ann staff 4 Dec 25 10:00 a b",
        "213--rwxr----x 1 ann staff 4 Dec 25 10:00 /in/a b",
    ] {
        assert_eq!(from_columns(line, "in/a b"), of(0o741, "staff"));
        assert_eq!(from_columns(line, "in/a*"), None);
    }
}
