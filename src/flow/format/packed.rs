//! Compressed files and workbooks, which their first bytes give away.
//!
//! Each is unpacked twice. The first pass keeps nothing, and finds a bad checksum or an expansion
//! beyond the limit before any row has been delivered.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use flate2::bufread::MultiGzDecoder;
use zip::ZipArchive;

use super::parser::Parser;
use super::{Fault, Format, Row, Syntax, workbook};

/// A file may unpack to this many times its size, or to `ALWAYS_MIB` if that is more.
const EXPANSION: u64 = 250;
const ALWAYS_MIB: u64 = 64;

/// The parts of a workbook that are held in memory, by how their names end, and their limits in MiB.
const HELD: [(&str, u64); 5] = [
    ("sharedstrings.xml", 256),
    ("styles.xml", 16),
    ("workbook.xml", 16),
    ("theme1.xml", 16),
    ("workbook.xml.rels", 16),
];

const SIGNATURES: [(&[u8], Packing); 7] = [
    (b"\x1f\x8b", Packing::Gzip),
    (b"PK\x03\x04", Packing::Zip),
    (b"\x28\xb5\x2f\xfd", Packing::Other("zstd")),
    (b"\xfd7zXZ", Packing::Other("xz")),
    (b"BZh91AY&SY", Packing::Other("bzip2")),
    (b"7z\xbc\xaf", Packing::Other("7-Zip")),
    (b"\xd0\xcf\x11\xe0", Packing::OldWorkbook),
];

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Gzip,
    Zip,
    Other(&'static str),
    OldWorkbook,
    /// It is only named as one.
    NoWorkbook,
}

type Take<'a> = &'a mut dyn FnMut(Result<Row, Fault>) -> bool;

impl Packing {
    /// Whether more than these first bytes is needed to tell.
    pub(super) fn is_undecided(head: &[u8]) -> bool {
        (SIGNATURES.iter()).any(|(one, _)| head.len() < one.len() && one.starts_with(head))
    }

    pub(super) fn of(head: &[u8]) -> Option<Self> {
        let found = SIGNATURES.iter().find(|(one, _)| head.starts_with(one));
        found.map(|(_, packing)| *packing)
    }

    /// Why such a file is not read.
    pub(super) fn refusal(self) -> Option<Fault> {
        let cause = match self {
            Self::Gzip | Self::Zip => return None,
            Self::Other(name) => format!("it is compressed with {name}; unpack it, or use gzip"),
            Self::NoWorkbook => "it is no workbook; if it is CSV, name it so".to_owned(),
            Self::OldWorkbook => {
                "it is an .xls workbook, or has a password; save it as .xlsx without one".to_owned()
            }
        };
        Some(Fault::last(0, cause))
    }

    /// Gives each row to `take`, until that returns false. An error is the last of the rows.
    pub(super) fn read(self, file: File, format: &Format, take: Take<'_>) -> Result<(), Fault> {
        let size = file.metadata().map_err(damaged)?.len();
        let mut room = size.saturating_mul(EXPANSION).max(ALWAYS_MIB << 20);
        let mut file = BufReader::new(file);
        file.rewind().map_err(damaged)?;
        if let Self::Zip = self {
            return read_archive(file, room, format, take);
        }
        measure(MultiGzDecoder::new(&mut file), &mut room)?;
        file.rewind().map_err(damaged)?;
        parse(MultiGzDecoder::new(file), format, take)
    }
}

fn read_archive(
    file: BufReader<File>,
    mut room: u64,
    format: &Format,
    take: Take<'_>,
) -> Result<(), Fault> {
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let mut files = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged)?;
        let name = entry.name().map_err(damaged)?.to_lowercase();
        // macOS adds such files to what it packs.
        if entry.is_dir() || name.starts_with("__macosx/") || name.ends_with(".ds_store") {
            continue;
        }
        let size = measure(entry, &mut room)?;
        let is_over = |(end, mib): &&(&str, u64)| name.ends_with(end) && size > mib << 20;
        if let Some((part, mib)) = HELD.iter().find(is_over) {
            let cause = format!("the workbook's {part} is over {mib} MiB; save the sheet as CSV");
            return Err(Fault::last(0, cause));
        }
        files.push((index, name));
    }
    let contents = files
        .iter()
        .find(|(_, name)| name.ends_with("workbook.xml"));
    let is_workbook = contents.is_some();
    match (&files[..], &format.syntax) {
        (_, Syntax::Csv(options)) if let Some((index, _)) = contents => {
            let mut xml = Vec::new();
            (archive
                .by_index(*index)
                .map_err(damaged)?
                .read_to_end(&mut xml))
            .map_err(damaged)?;
            let is_uncalculated = memchr::memmem::find(&xml, b"fullCalcOnLoad=\"1\"").is_some();
            let mut file = archive.into_inner();
            file.rewind().map_err(damaged)?;
            workbook::read(file, is_uncalculated, options, take)
        }
        _ if is_workbook => {
            let option = format.spelling.of("format");
            Err(Fault::last(
                0,
                format!("it is a workbook; set {option} to xlsx"),
            ))
        }
        ([(index, name)], _) => {
            let entry = archive.by_index(*index).map_err(damaged)?;
            parse(entry, &format.within_archive(name), take)
        }
        _ => {
            let cause = format!(
                "it is no .xlsx workbook but an archive of {} files; pack each file alone",
                files.len()
            );
            Err(Fault::last(0, cause))
        }
    }
}

/// How many bytes it unpacks to, which are taken from `room`.
fn measure(unpacked: impl Read, room: &mut u64) -> Result<u64, Fault> {
    let mut unpacked = unpacked.take(room.saturating_add(1));
    let size = io::copy(&mut unpacked, &mut io::sink()).map_err(damaged)?;
    *room = room.checked_sub(size).ok_or_else(|| {
        let cause = format!(
            "it unpacks to over {ALWAYS_MIB} MiB and over {EXPANSION} times its size; unpack it \
             first if that is right"
        );
        Fault::last(0, cause)
    })?;
    Ok(size)
}

fn parse(mut unpacked: impl Read, format: &Format, take: Take<'_>) -> Result<(), Fault> {
    let (mut parser, mut buffer) = (Parser::new(format), vec![0; 64 * 1024]);
    while !parser.is_done() {
        let count = unpacked.read(&mut buffer).map_err(damaged)?;
        let mut piece = &buffer[..count];
        while let Some(row) = parser.next(&mut piece, count == 0) {
            if !take(row) {
                return Ok(());
            }
        }
    }
    Ok(())
}

pub(super) fn damaged(error: impl Display) -> Fault {
    let cause = format!("it cannot be unpacked, and may be cut short or damaged: {error}");
    Fault::last(0, cause)
}
