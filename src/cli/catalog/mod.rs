//! `tollgate catalog`.

mod document;
mod draft;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use self::document::Format;
use self::draft::TempOutput;
use super::output;
use super::{Failure, Settings, note, target, usage};
use crate::adapter::{CatalogItem, ItemStatus, Operation};
use crate::{Broker, Record};

pub const EXAMPLES: &str = "\
Examples:
  tollgate catalog sqlite:shop.db
  tollgate catalog orders --out catalog.xml --status-out status.xml";

#[derive(clap::Args, Debug)]
#[command(group = clap::ArgGroup::new("files").multiple(true))]
pub struct Args {
    /// A resource's name from the settings, or a URL
    target: String,

    /// Write each item's name and kind to this file, and nothing to stdout
    #[arg(long, value_name = "FILE", value_parser = usage::file(), group = "files")]
    out: Option<PathBuf>,

    /// Write each item's name and status to this file
    #[arg(long, value_name = "FILE", value_parser = usage::file(), group = "files")]
    status_out: Option<PathBuf>,

    /// The format of both files [default: by the extension of each]
    #[arg(long, requires = "files", ignore_case = true)]
    format: Option<Format>,
}

pub async fn run(args: Args, settings: &Settings) -> Result<(), Failure> {
    target::using(settings, &args.target, async |broker| {
        let (mut listing, mut statuses) = (args.file(&args.out)?, args.file(&args.status_out)?);
        if let (Some((one, _)), Some((other, _))) = (&listing, &statuses)
            && one.destination() == other.destination()
        {
            return Err(Failure::usage("--out and --status-out name the same file"));
        }
        reach(broker, &args.target).await?;
        let items = broker.catalog(&args.target).await?;
        let rows: Vec<_> = items.iter().map(row).collect();

        if let Some((draft, format)) = &mut listing {
            draft.fill(|out| format.write(out, "catalog", &["name", "kind"], &rows))?;
        }
        if let Some((draft, format)) = &mut statuses {
            let fields = ["name", "status", "reason"];
            draft.fill(|out| format.write(out, "statuses", &fields, &rows))?;
        }
        for (draft, _) in listing.into_iter().chain(statuses) {
            draft.publish()?;
        }
        if args.out.is_none() {
            output::print_all(rows).await?;
        }
        if args.out.is_some() || io::stdout().is_terminal() {
            note(summary(&items));
        }
        Ok(())
    })
    .await
}

/// Waits for the target's answer to a ping, unless its type has nothing to list anyway.
pub async fn reach(broker: &Broker, target: &str) -> Result<(), Failure> {
    let found = broker.describe(target).await?;
    if !found.operations.contains(&Operation::Catalog) {
        let name = found.name;
        return Err(Failure::usage(format!(
            "the type `{name}` has nothing to list"
        )));
    }
    broker.ready(target).await?;
    Ok(())
}

impl Args {
    fn file(&self, path: &Option<PathBuf>) -> Result<Option<(TempOutput, Format)>, Failure> {
        let Some(path) = path else { return Ok(None) };
        let format = self.format.map_or_else(|| format_by_name(path), Ok)?;
        Ok(Some((TempOutput::beside(path)?, format)))
    }
}

fn format_by_name(path: &Path) -> Result<Format, Failure> {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    clap::ValueEnum::from_str(&extension, true).map_err(|_| {
        Failure::usage(format!(
            "cannot tell the format of {} from its name; add --format json or xml",
            path.display()
        ))
    })
}

fn row(item: &CatalogItem) -> Record {
    Record::new()
        .with("name", &item.name)
        .with("kind", &item.kind)
        .with("status", output::word(&item.status))
        .with("reason", item.reason.as_ref())
}

fn summary(items: &[CatalogItem]) -> String {
    let (all, plural) = (items.len(), if items.len() == 1 { "" } else { "s" });
    let unusable = items.iter().filter(|item| item.status != ItemStatus::Ok);
    match unusable.count() {
        0 => format!("({all} item{plural})"),
        unusable => format!("({all} item{plural}, of which {unusable} cannot be read)"),
    }
}
