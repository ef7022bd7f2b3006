//! `tollgate schema`.

use std::process::ExitCode;

use super::{Failure, Settings, catalog, output, target};
use crate::ErrorKind;

pub const EXAMPLES: &str = "\
Examples:
  tollgate schema sqlite:shop.db item > item.schema.json
  tollgate schema orders public.item 'public.\"Order Lines\"'";

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A resource's name from the settings, or a URL
    target: String,

    /// An item, as `tollgate catalog` lists it
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    target::using(settings, &args.target, async |broker| {
        catalog::reach(broker, &args.target).await?;
        let mut status = ExitCode::SUCCESS;
        for name in &args.names {
            match broker.schema(&args.target, name).await {
                Ok(schema) => output::print_all([output::json(&schema)?]).await?,
                // That name's own fault, which says nothing of the others.
                Err(error) if error.kind() == ErrorKind::Request => {
                    Failure::from(error).report();
                    status = ExitCode::FAILURE;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(status)
    })
    .await
}
