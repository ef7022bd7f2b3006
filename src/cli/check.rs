//! `tollgate check`.

use std::process::ExitCode;

use futures_util::{StreamExt, stream};

use super::output;
use super::{Failure, Settings, note, target};
use crate::config::Config;
use crate::{Broker, Checked, Record, Resource};

pub const EXAMPLES: &str = "\
Examples:
  tollgate check
  tollgate check --offline
  tollgate check orders --config deploy/tollgate.toml
  tollgate check postgres://app@localhost/shop";

const AT_ONCE: usize = 32;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// A resource's name from the settings, or a URL [default: every resource]
    target: Option<String>,

    /// Only validate the settings, and connect to nothing
    #[arg(long)]
    offline: bool,
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    let config = settings.read()?;
    let config = if args.offline {
        config.offline()
    } else {
        config
    };
    settings.flows(&config)?;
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

    if args.offline
        && targets
            .iter()
            .any(|one| matches!(target::named(settings, &config, one), Ok(None)))
    {
        return Err(Failure::usage(
            "--offline checks the resources of the settings, and takes no URL",
        ));
    }
    let resources = validate(settings, &config, &targets).await?;
    let (mut passed, mut warnings, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    if args.offline {
        for (name, outcome) in targets.iter().zip(resources) {
            match outcome {
                Ok(_) => passed.push(Record::new().with("name", *name).with("valid", true)),
                Err(failure) => failures.push(failure),
            }
        }
    } else {
        // One broker for all, so that the checks stay within their budgets.
        let builder = target::frugal_builder(&config);
        let outcomes = target::with_broker(&config, builder, async |broker| {
            let checks = stream::iter(targets.iter().zip(resources))
                .map(async |(target, resource)| check(broker, target, resource?).await);
            Ok(checks.buffered(AT_ONCE).collect::<Vec<_>>().await)
        });
        for outcome in outcomes.await? {
            match outcome {
                Ok(checked) => {
                    let warning = checked.warning.as_ref();
                    warnings.extend(warning.map(|warning| format!("{}: {warning}", checked.name)));
                    passed.push(row(checked));
                }
                Err(failure) => failures.push(failure),
            }
        }
    }
    output::print_all(passed).await?;
    for warning in &warnings {
        note(format_args!("warning: {warning}"));
    }
    for failure in &failures {
        failure.report();
    }
    if targets.len() > 1 && !failures.is_empty() {
        let (failed, all) = (failures.len(), targets.len());
        note(format_args!("{failed} of {all} resources failed"));
    }
    Ok((failures.iter().map(Failure::status).max()).map_or(ExitCode::SUCCESS, ExitCode::from))
}

/// Each target's resource, or `None` for a URL, if a service could start with it and with the
/// sound ones before it. That shows, too, whether their minimums fit their budgets.
async fn validate(
    settings: &Settings,
    config: &Config,
    targets: &[&str],
) -> Result<Vec<Result<Option<Resource>, Failure>>, Failure> {
    let add = async |broker: &Broker, target: &str| {
        let resource = target::resource(settings, config, target)?;
        if let Some(resource) = resource.clone() {
            let added = broker.add(target, target::held_back(resource)).await;
            added.map_err(|error| config.locate(error))?;
        }
        Ok(resource)
    };
    target::rehearse(config, async |broker| {
        let added = stream::iter(targets).then(|target| add(broker, target));
        Ok(added.collect().await)
    })
    .await
}

async fn check(
    broker: &Broker,
    target: &str,
    resource: Option<Resource>,
) -> Result<Checked, Failure> {
    let Some(resource) = resource else {
        return Ok(broker.check(target).await?);
    };
    broker
        .add(target, resource.settings(target::frugal()))
        .await?;
    let checked = broker.check(target).await;
    broker.remove(target).await?;
    Ok(checked?)
}

fn row(checked: Checked) -> Record {
    Record::new()
        .with("name", checked.name)
        .with("type", checked.type_name)
        .with("version", checked.server_version)
        .with("transactions", checked.transaction_level.to_string())
        .with("encrypted", checked.encrypted)
        .with("verified", checked.verified)
        .with("ping_ms", checked.ping.as_micros() as f64 / 1000.0)
}
