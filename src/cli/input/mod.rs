//! The body of a put, read from a file or stdin while the put runs.

mod csv;
mod feed;
mod json;
mod scanner;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tollgate::Body;

pub use self::feed::Places;
use self::scanner::{Fault, Scanner};
use super::Failure;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// A header, then a record a row; separated by commas, semicolons, tabs or bars
    Csv,
    /// An array of objects, or objects one after another
    Json,
    /// An object a line, as `get` prints them
    Jsonl,
    /// The bytes as they are
    Bytes,
}

/// An open file or stdin.
pub struct Input {
    path: Option<PathBuf>,
    reader: Box<dyn Read + Send>,
}

impl Input {
    /// `-` is stdin.
    pub async fn open(path: PathBuf) -> Result<Self, Failure> {
        if path == Path::new("-") {
            let reader = Box::new(io::stdin());
            return Ok(Self { path: None, reader });
        }
        let file = open_file(&path).await;
        let file = file
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        Ok(Self {
            path: Some(path),
            reader: Box::new(file),
        })
    }

    /// The format of records that the name stands for. Stdin and names without an extension, such
    /// as a shell's `<(...)`, stand for what `get` prints.
    pub fn format_by_name(&self) -> Result<Format, Failure> {
        let Some(extension) = self.path.as_deref().and_then(Path::extension) else {
            return Ok(Format::Jsonl);
        };
        match extension.to_ascii_lowercase().to_str() {
            Some("csv" | "tsv") => Ok(Format::Csv),
            Some("json") => Ok(Format::Json),
            Some("jsonl" | "ndjson") => Ok(Format::Jsonl),
            _ => Err(Failure::usage(format!(
                "cannot tell the format of {} from its name; add --format csv, json, jsonl or bytes",
                self.name()
            ))),
        }
    }

    /// Starts reading, and waits for the first item: until then the put would only hold its
    /// transaction open and use up its `request_timeout`.
    pub async fn into_body(self, format: Format) -> Result<(Body, Places), Failure> {
        let name = self.name();
        feed::start(name, move |outbox| {
            let scanner = &mut Scanner::new(self.reader, outbox);
            match format {
                Format::Csv => csv::read(scanner),
                Format::Json => json::read_document(scanner),
                Format::Jsonl => json::read_lines(scanner),
                Format::Bytes => read_bytes(scanner),
            }
        })
        .await
    }

    fn name(&self) -> String {
        (self.path.as_ref()).map_or("stdin".into(), |path| path.display().to_string())
    }
}

async fn open_file(path: &Path) -> io::Result<File> {
    let file = tokio::fs::File::open(path).await?;
    match file.metadata().await?.is_dir() {
        true => Err(io::ErrorKind::IsADirectory.into()),
        false => Ok(file.into_std().await),
    }
}

/// An empty input gives one empty piece: it is a value of no bytes, not a body of no records.
fn read_bytes(scanner: &mut Scanner<'_>) -> Result<(), Fault> {
    loop {
        scanner.begin_record();
        let piece = scanner.peek()?.to_vec();
        scanner.take(piece.len())?;
        scanner.emit(piece);
        if scanner.peek()?.is_empty() {
            return Ok(());
        }
    }
}
