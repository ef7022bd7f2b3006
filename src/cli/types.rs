//! `tollgate types`.

use std::io::{self, IsTerminal};

use super::{Failure, Settings, output, target};
use crate::adapter::{Description, Parameter, ParameterKind, Versions};
use crate::{Broker, Item, Record};

pub const EXAMPLES: &str = "\
Examples:
  tollgate types
  tollgate types postgres";

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The type whose parameters to show, by its name or a URL scheme [default: list them all]
    #[arg(value_name = "TYPE")]
    name: Option<String>,
}

pub async fn run(args: Args, settings: &Settings) -> Result<(), Failure> {
    let config = settings.empty();
    let ask = async |broker: &Broker| Ok(broker.types());
    let mut types = target::with_broker(&config, config.base_builder(), ask).await?;
    types.sort_by_key(|one| one.name);
    if let Some(name) = &args.name {
        let names: Vec<_> = types.iter().map(|one| one.name).collect();
        let name = name.to_ascii_lowercase();
        types.retain(|one| one.name == name || one.schemes.contains(&name.as_str()));
        if types.is_empty() {
            // Not quoted: it may be a URL.
            let names = names.join(", ");
            return Err(Failure::usage(format!(
                "no such type; the types are {names}"
            )));
        }
    }
    let mut items = Vec::<Item>::new();
    for one in &types {
        if !io::stdout().is_terminal() {
            items.push(output::json(one)?.into());
            continue;
        }
        items.push(summary(one).into());
        if args.name.is_some() {
            items.extend(one.parameters.iter().map(|one| parameter(one).into()));
        }
    }
    output::print_all(items).await
}

fn summary(one: &Description) -> Record {
    let range = |one: &Versions| format!("{} {} to {}", one.product, one.oldest, one.newest);
    let versions = (one.versions.iter().map(range)).reduce(|all, one| all + ", " + &one);
    let operations: Vec<_> = one.operations.iter().map(output::word).collect();
    Record::new()
        .with("type", one.name)
        .with("model", one.model.name())
        .with("operations", operations.join(" "))
        .with("versions", versions.unwrap_or("any".into()))
        .with("schemes", one.schemes.join(" "))
}

fn parameter(one: &Parameter) -> Record {
    let takes = match one.kind {
        ParameterKind::Choice(words) => words.join("|"),
        _ if one.secret => "a secret".to_owned(),
        kind => output::word(&kind).replace('_', " "),
    };
    Record::new()
        .with("parameter", one.name)
        .with("place", output::word(&one.place))
        .with("default", one.default.unwrap_or(""))
        .with("takes", takes)
        .with("about", one.about)
}
