//! A script's text as its steps.

use std::time::Duration;

use super::expression::Expression;
use super::lexer::{Kind, Language, Token, tokens};
use super::statement::{Effect, Statement};
use super::variable::{Names, Variable, name_at};

const META: &str = r"the commands are \set, \sleep, \if, \elif, \else, \endif, \gset, \aset, \shell, \setshell, \startpipeline, \syncpipeline and \endpipeline";

pub(super) struct Step {
    pub(super) line: usize,
    pub(super) action: Action,
}

pub(super) enum Action {
    Statement(Box<Statement>, Option<Capture>),
    Set(usize, Expression),
    /// So many of this unit.
    Sleep(Expression, Duration),
    /// Goes to that step, unless there is a condition and it holds.
    Skip {
        unless: Option<Expression>,
        to: usize,
    },
    /// The statements from here to [`Action::EndGroup`] are one transaction.
    StartGroup,
    EndGroup,
    Shell {
        /// It names the arguments as `"${1}"` and so on.
        command: String,
        arguments: Vec<usize>,
        /// The variable that takes its output.
        into: Option<usize>,
    },
}

#[derive(Clone)]
pub(super) struct Capture {
    pub(super) prefix: String,
    /// As for `\gset`, and unlike `\aset`.
    pub(super) wants_one_row: bool,
}

/// An error comes with its line.
pub(super) fn steps(
    text: &str,
    language: Language,
    names: &mut Names,
) -> Result<Vec<Step>, (usize, String)> {
    let tokens = tokens(text, language)?;
    let mut parser = Parser {
        language,
        names,
        steps: Vec::new(),
        branches: Vec::new(),
        pipeline: None,
        last: 0,
    };
    let (mut from, mut depth) = (0, 0_usize);
    for (nth, token) in tokens.iter().enumerate() {
        let is_end = match (language, token.kind, token.text) {
            (_, Kind::Meta, _) => true,
            (Language::Sql(_), Kind::Symbol, ";") => depth == 0,
            (Language::Sql(_), Kind::Symbol, bracket @ ("(" | ")")) => {
                depth = depth.saturating_add_signed(if bracket == "(" { 1 } else { -1 });
                false
            }
            (Language::Commands, Kind::Space, space) => space.contains('\n'),
            (Language::Commands, Kind::Symbol, ";") => tokens
                .get(nth + 1)
                .is_none_or(|next| next.kind == Kind::Space),
            _ => false,
        };
        if is_end {
            parser.statements(&tokens[from..nth]);
            (from, depth) = (nth + 1, 0);
        }
        if token.kind == Kind::Meta {
            (parser.meta(token.line, &token.text[1..].replace("\\\n", " ")))
                .map_err(|cause| (token.line, cause))?;
        }
    }
    parser.statements(&tokens[from..]);
    match (parser.branches.last(), parser.pipeline) {
        (Some(branch), _) => Err((branch.line, r"\if has no \endif".into())),
        (_, Some(start)) => Err((
            parser.steps[start].line,
            r"\startpipeline has no \endpipeline".into(),
        )),
        _ => Ok(parser.steps),
    }
}

struct Parser<'a> {
    language: Language,
    names: &'a mut Names,
    steps: Vec<Step>,
    branches: Vec<Branch>,
    /// The step at which the open one began.
    pipeline: Option<usize>,
    /// The first step of the last statements, which `\aset` applies to.
    last: usize,
}

/// An `\if` that has not ended.
struct Branch {
    line: usize,
    /// The step that skips the present part, unless that is the `\else`.
    test: Option<usize>,
    /// The steps that skip to its end.
    exits: Vec<usize>,
}

impl Parser<'_> {
    fn push(&mut self, line: usize, action: Action) -> usize {
        self.steps.push(Step { line, action });
        self.steps.len() - 1
    }

    /// One statement, or several that `\;` joins.
    fn statements(&mut self, tokens: &[Token<'_>]) {
        let parts = tokens
            .split(|token| token.kind == Kind::Joint)
            .filter_map(|part| {
                let line = part.iter().find(|token| token.kind != Kind::Space)?.line;
                Some((line, Statement::new(part, self.language, self.names)?))
            });
        let parts = Vec::from_iter(parts);
        let Some(&(line, _)) = parts.first() else {
            return;
        };
        let is_group = parts.len() > 1 && self.pipeline.is_none();
        self.last = self.steps.len();
        if is_group {
            self.push(line, Action::StartGroup);
        }
        for (line, statement) in parts {
            self.push(line, Action::Statement(statement.into(), None));
        }
        if is_group {
            self.push(line, Action::EndGroup);
        }
    }

    fn meta(&mut self, line: usize, text: &str) -> Result<(), String> {
        let (name, rest) = word(text);
        let name = name.to_ascii_lowercase();
        let is_bare = rest.is_empty() || rest.starts_with("--");
        let action = match name.as_str() {
            "set" => {
                let (slot, rest) = self.target(rest)?;
                Action::Set(slot, Expression::parse(rest, self.names)?)
            }
            "sleep" => self.sleep(rest)?,
            "shell" => self.shell(rest, None)?,
            "setshell" => {
                let (slot, rest) = self.target(rest)?;
                self.shell(rest, Some(slot))?
            }
            "gset" | "aset" => return self.capture(rest, name == "gset"),
            "if" => {
                let test = Some(self.test(line, rest)?);
                self.branches.push(Branch {
                    line,
                    test,
                    exits: Vec::new(),
                });
                return Ok(());
            }
            "else" | "endif" | "startpipeline" | "syncpipeline" | "endpipeline" if !is_bare => {
                return Err(format!(r"nothing may follow \{name}"));
            }
            "elif" | "else" | "endif" => return self.branch(line, &name, rest),
            "startpipeline" if self.pipeline.is_some() => {
                return Err("a pipeline is open already".into());
            }
            "startpipeline" => {
                self.pipeline = Some(self.steps.len());
                Action::StartGroup
            }
            "syncpipeline" | "endpipeline" if self.pipeline.is_none() => {
                return Err(format!(r"\{name} has no \startpipeline"));
            }
            "syncpipeline" => {
                self.push(line, Action::EndGroup);
                Action::StartGroup
            }
            "endpipeline" => {
                self.pipeline = None;
                Action::EndGroup
            }
            _ => return Err(format!(r"there is no \{}; {META}", name_at(&name))),
        };
        self.last = self.push(line, action) + 1;
        Ok(())
    }

    /// The variable that the text begins with, and what follows it.
    fn target<'t>(&mut self, text: &'t str) -> Result<(usize, &'t str), String> {
        match word(text) {
            (name, rest) if !name.is_empty() && name == name_at(name) => {
                Ok((self.names.slot(name), rest))
            }
            _ => Err("a variable's name, without its colon, must follow the command".into()),
        }
    }

    fn sleep(&mut self, text: &str) -> Result<Action, String> {
        let (amount, unit) = match text.strip_prefix(':').map(name_at) {
            Some(name) => (
                Some(Expression::Variable(self.names.slot(name))),
                &text[1 + name.len()..],
            ),
            None => {
                let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
                let number = text[..text.len() - unit.len()].parse().ok();
                (number.map(Variable::Int).map(Expression::Constant), unit)
            }
        };
        let unit = match unit.trim().to_ascii_lowercase().as_str() {
            "us" => Some(Duration::from_micros(1)),
            "ms" => Some(Duration::from_millis(1)),
            "s" | "" => Some(Duration::from_secs(1)),
            _ => None,
        };
        let sleep = amount
            .zip(unit)
            .map(|(amount, unit)| Action::Sleep(amount, unit));
        sleep.ok_or_else(|| {
            r"\sleep takes a whole number or a variable, and then us, ms or s".into()
        })
    }

    fn shell(&mut self, text: &str, into: Option<usize>) -> Result<Action, String> {
        let mut arguments = Vec::new();
        let words = text
            .split_whitespace()
            .map(|word| match word.strip_prefix(':') {
                Some(name) if !name.starts_with(':') => {
                    arguments.push(self.names.slot(name));
                    format!("\"${{{}}}\"", arguments.len())
                }
                rest => rest.unwrap_or(word).to_owned(),
            });
        match Vec::from_iter(words).join(" ") {
            command if command.is_empty() => Err("the command to run is missing".into()),
            command => Ok(Action::Shell {
                command,
                arguments,
                into,
            }),
        }
    }

    fn capture(&mut self, prefix: &str, wants_one_row: bool) -> Result<(), String> {
        if prefix != name_at(prefix) {
            return Err("only a prefix for the variables' names may follow the command".into());
        }
        let statements =
            self.steps[self.last..]
                .iter_mut()
                .rev()
                .filter_map(|step| match &mut step.action {
                    Action::Statement(statement, capture) => Some((statement.effect, capture)),
                    _ => None,
                });
        let mut statements = statements
            .take(if wants_one_row { 1 } else { usize::MAX })
            .peekable();
        statements.peek().ok_or("it must follow a statement")?;
        for (_, capture) in
            statements.filter(|(effect, _)| !matches!(effect, Effect::Begins | Effect::Ends))
        {
            *capture = Some(Capture {
                prefix: prefix.to_owned(),
                wants_one_row,
            });
        }
        self.last = self.steps.len();
        Ok(())
    }

    fn test(&mut self, line: usize, text: &str) -> Result<usize, String> {
        let unless = Some(Expression::parse(text, self.names)?);
        self.last = self.steps.len() + 1;
        Ok(self.push(line, Action::Skip { unless, to: 0 }))
    }

    fn branch(&mut self, line: usize, name: &str, rest: &str) -> Result<(), String> {
        let mut branch = self
            .branches
            .pop()
            .ok_or_else(|| format!(r"\{name} has no \if"))?;
        if name == "endif" {
            (branch.exits.into_iter().chain(branch.test)).for_each(|skip| self.land(skip));
            return Ok(());
        }
        let test = branch
            .test
            .take()
            .ok_or_else(|| format!(r"\{name} stands after \else"))?;
        branch.exits.push(self.push(
            line,
            Action::Skip {
                unless: None,
                to: 0,
            },
        ));
        self.land(test);
        if name == "elif" {
            branch.test = Some(self.test(line, rest)?);
        }
        self.branches.push(branch);
        Ok(())
    }

    /// Has that step skip to here.
    fn land(&mut self, skip: usize) {
        self.last = self.steps.len();
        if let Action::Skip { to, .. } = &mut self.steps[skip].action {
            *to = self.last;
        }
    }
}

fn word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}
