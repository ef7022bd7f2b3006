//! `tollgate check`.

use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use tollgate::config::Config;
use tollgate::{Checked, Item, Record};

use super::output::{self, note};
use super::{Failure, Settings, target};

pub const EXAMPLES: &str = "\
Examples:
  tollgate check
  tollgate check orders --config deploy/tollgate.toml
  tollgate check postgres://app@localhost/shop";

const AT_ONCE: usize = 32;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A resource's name from the settings, or a URL [default: every resource]
    target: Option<String>,
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    let config = settings.read()?;
    let targets: Vec<_> = match (&args.target, settings.file()) {
        (Some(target), _) => vec![target.as_str()],
        (None, Some(file)) if config.resource_names().len() == 0 => {
            let file = file.display();
            note(format_args!("{file} is valid, but has no [resources.NAME]"));
            return Ok(ExitCode::SUCCESS);
        }
        (None, Some(_)) => config.resource_names().collect(),
        (None, None) => {
            return Err(Failure::usage(
                "nothing to check: there is no tollgate.toml here, so give a URL or --config FILE",
            ));
        }
    };

    // A broker each, so that one resource's bad URL does not hide the state of the others.
    let checks = stream::iter(&targets).map(|target| check(settings, &config, target));
    let mut checks = checks.buffered(AT_ONCE);
    let (mut passed, mut failures) = (Vec::new(), Vec::new());
    while let Some(outcome) = checks.next().await {
        match outcome {
            Ok(checked) => passed.push(Ok(row(checked))),
            Err(failure) if failure.is_interruption() => return Err(failure),
            Err(failure) => failures.push(failure),
        }
    }
    output::print(stream::iter(passed)).await?;
    for failure in &failures {
        failure.report();
    }
    if targets.len() > 1 && !failures.is_empty() {
        let (failed, all) = (failures.len(), targets.len());
        note(format_args!("{failed} of {all} resources failed"));
    }
    Ok((failures.iter().map(Failure::status).max()).map_or(ExitCode::SUCCESS, ExitCode::from))
}

async fn check(settings: &Settings, config: &Config, target: &str) -> Result<Checked, Failure> {
    let resource = target::resource(settings, config, target)?;
    let work = async |broker: &tollgate::Broker| Ok(broker.check(target).await?);
    target::with_broker(config, target, resource, work).await
}

fn row(checked: Checked) -> Item {
    let record = Record::new()
        .with("name", checked.name)
        .with("type", checked.type_name)
        .with("version", checked.server_version)
        .with("ping_ms", checked.ping.as_micros() as f64 / 1000.0);
    record.into()
}
