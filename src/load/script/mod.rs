//! `--script`: work in the format of pgbench's scripts.
//!
//! [`parse`] makes steps of the tokens of [`lexer`], and [`run`] takes a caller through them.

mod expression;
mod functions;
mod lexer;
mod parse;
mod random;
mod run;
mod statement;
mod variable;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use self::lexer::Language;
use self::parse::{Action, Step};
use self::statement::Effect;
use self::variable::{Names, Variable, name_at};
use super::args::{Protocol, ScriptArgs};
use super::files::read_text;
use crate::adapter::Model;
use crate::shell::{Failure, note, printable};

const LARGEST_MIB: u64 = 1;

/// A file, and how often it is chosen.
#[derive(Clone)]
pub(super) struct Weighted(PathBuf, u32);

impl Weighted {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains("://") {
            return Err("it takes files; TARGET goes before --script");
        }
        match text.rsplit_once('@').filter(|_| !Path::new(text).exists()) {
            Some((path, weight)) => Ok(Self(
                path.into(),
                weight
                    .parse()
                    .map_err(|_| "the weight after @ must be a whole number")?,
            )),
            None => Ok(Self(text.into(), 1)),
        }
    }
}

pub(super) fn definition(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty() && *name == name_at(name));
    let (name, value) = parts.ok_or("write NAME=VALUE, such as scale=10")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The scripts of a load.
pub(super) struct Mix {
    scripts: Vec<Script>,
    /// The sum of the weights up to and including each script.
    weights: Vec<u64>,
    language: Language,
    protocol: Protocol,
    names: Names,
    /// The variables with which each caller begins.
    defined: Vec<Option<Variable>>,
    seed: u64,
    /// Of the steps that take time, in all scripts.
    pub(super) timed: Vec<TimedStep>,
}

struct Script {
    name: String,
    steps: Vec<Step>,
    /// For each step, its place in [`Mix::timed`].
    timed: Vec<Option<usize>>,
    /// The last step that needs the connection.
    last_use: usize,
    /// Whether it is one get or put, which needs no lease and may share a connection.
    is_one_request: bool,
}

pub(super) struct TimedStep {
    pub(super) script: usize,
    pub(super) line: usize,
    pub(super) title: String,
}

/// What a caller keeps from one script to the next.
pub(super) struct Client {
    variables: Vec<Option<Variable>>,
    random: Rng,
}

impl Mix {
    pub(super) fn read(args: &ScriptArgs, model: Model) -> Result<Self, Failure> {
        let language = match model {
            Model::Tables(dialect) => Language::Sql(dialect),
            Model::Keys(_) => Language::Commands,
            _ => {
                return Err(Failure::usage(
                    "--script needs a target that takes SQL or commands",
                ));
            }
        };
        let mut mix = Self {
            scripts: Vec::new(),
            weights: Vec::new(),
            language,
            protocol: args.protocol,
            names: Names::default(),
            defined: Vec::new(),
            seed: args.seed.unwrap_or_else(|| fastrand::u64(..1 << 63)),
            timed: Vec::new(),
        };
        for Weighted(path, weight) in &args.script {
            let name = printable(&path.display().to_string()).to_string();
            let added = read_text(path, LARGEST_MIB).and_then(|text| mix.add(&name, &text));
            added.map_err(|cause| Failure::usage(format!("--script {name}: {cause}")))?;
            mix.weights
                .push(mix.weights.last().unwrap_or(&0) + u64::from(*weight));
        }
        if mix.weights.last() == Some(&0) {
            return Err(Failure::usage("every --script has the weight 0"));
        }
        mix.define(&args.define);
        mix.check_variables().map(|()| mix)
    }

    fn add(&mut self, name: &str, text: &str) -> Result<(), String> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let steps = parse::steps(&text, self.language, &mut self.names);
        let steps = steps.map_err(|(line, cause)| format!("line {line}: {}", printable(&cause)))?;
        let uses = |step: &Step| {
            matches!(
                step.action,
                Action::Statement(..) | Action::StartGroup | Action::EndGroup
            )
        };
        let last_use = steps.iter().rposition(uses).ok_or("it has no statement")?;
        let timed = steps.iter().map(|step| {
            let title = match &step.action {
                Action::Statement(statement, _) => printable(&statement.title).to_string(),
                Action::Sleep(..) => r"\sleep".into(),
                Action::Shell { .. } => r"\shell".into(),
                _ => return None,
            };
            self.timed.push(TimedStep {
                script: self.scripts.len(),
                line: step.line,
                title,
            });
            Some(self.timed.len() - 1)
        });
        let script = Script {
            name: name.to_owned(),
            timed: timed.collect(),
            last_use,
            is_one_request: !steps[..last_use].iter().any(uses)
                && matches!(&steps[last_use].action, Action::Statement(only, _) if matches!(only.effect, Effect::Reads | Effect::Writes)),
            steps,
        };
        self.scripts.push(script);
        Ok(())
    }

    fn define(&mut self, definitions: &[(String, String)]) {
        let seed = self.seed as i64;
        let usual = [
            ("scale", 1),
            ("random_seed", seed),
            ("default_seed", random::murmur2(seed, 0)),
        ];
        let usual = usual.map(|(name, number)| (name, Variable::Int(number)));
        let given = definitions
            .iter()
            .map(|(name, text)| (name.as_str(), Variable::defined(text)));
        for (name, _) in definitions
            .iter()
            .filter(|(name, _)| self.names.find(name).is_none())
        {
            note(format_args!("warning: no script uses the variable {name}"));
        }
        self.defined = vec![None; self.names.all.len()];
        for (name, value) in usual.into_iter().chain(given) {
            if let Some(slot) = self.names.find(name) {
                self.defined[slot] = Some(value);
            }
        }
    }

    /// Refuses a variable that nothing sets, and one that may or may not be part of a key.
    fn check_variables(&self) -> Result<(), Failure> {
        let mut set = HashSet::<_>::from_iter(self.names.find("client_id"));
        let mut captures = false;
        for step in self.scripts.iter().flat_map(|script| &script.steps) {
            match step.action {
                Action::Set(slot, _)
                | Action::Shell {
                    into: Some(slot), ..
                } => _ = set.insert(slot),
                // Only its reply tells which it sets.
                Action::Statement(_, Some(_)) => captures = true,
                _ => {}
            }
        }
        for (script, step) in self
            .scripts
            .iter()
            .flat_map(|one| one.steps.iter().map(move |step| (one, step)))
        {
            let mut needed = Vec::new();
            match &step.action {
                Action::Statement(statement, _) => needed.extend(statement.needs()),
                Action::Set(_, value)
                | Action::Sleep(value, _)
                | Action::Skip {
                    unless: Some(value),
                    ..
                } => {
                    value.reads(&mut |slot| needed.push(slot));
                }
                Action::Shell { arguments, .. } => needed.extend(arguments),
                _ => {}
            }
            let is_set = |slot: &usize| set.contains(slot) || self.defined[*slot].is_some();
            let name = |slot: usize| printable(&self.names.all[slot]);
            let unset = needed
                .into_iter()
                .find(|slot| !captures && !is_set(slot))
                .map(name);
            let glued = match &step.action {
                Action::Statement(statement, _) => statement.glued().find(is_set).map(name),
                _ => None,
            };
            let fault = match (unset, glued) {
                (Some(name), _) => format!(
                    r"nothing sets the variable {name}; give --define {name}=VALUE, or write \: for a plain colon"
                ),
                (_, Some(name)) => format!(
                    r"{name} is a variable; write ::{name} for a colon and its value, or \:{name} for the text"
                ),
                _ => continue,
            };
            return Err(Failure::usage(format!(
                "--script {}: line {}: {fault}",
                script.name, step.line
            )));
        }
        Ok(())
    }

    pub(super) fn script_names(&self) -> impl Iterator<Item = &str> {
        self.scripts.iter().map(|script| script.name.as_str())
    }

    /// `drive` counts the loads so far, the warm-up included, so that no two draw the same numbers.
    pub(super) fn client(&self, id: usize, drive: u64) -> Client {
        let mut variables = self.defined.clone();
        if let Some(slot) = self.names.find("client_id") {
            variables[slot].get_or_insert(Variable::Int(id as i64));
        }
        let seed = random::murmur2((drive << 32 | id as u64) as i64, self.seed as i64);
        Client {
            variables,
            random: Rng::with_seed(seed as u64),
        }
    }
}
