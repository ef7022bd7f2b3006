//! One caller's way through one script.

use std::process::{Command, Stdio};
use std::time::Instant;

use super::expression::Expression;
use super::functions::Evaluator;
use super::lexer::Language;
use super::parse::{Action, Capture};
use super::statement::{Effect, Statement};
use super::variable::Variable;
use super::{Client, Mix, Script};
use crate::load::measure::Trace;
use crate::{Broker, Error, ErrorKind, Item, Record, Request, Result, UntypedLease, Value};

impl Mix {
    /// Chooses a script and runs it. It has one connection from its first statement to its last.
    pub(in crate::load) async fn run(
        &self,
        broker: &Broker,
        target: &str,
        client: &mut Client,
        trace: &mut Trace,
    ) -> Result<()> {
        let point = client.random.u64(..self.weights[self.weights.len() - 1]);
        trace.script = self.weights.partition_point(|sum| *sum <= point);
        let mut pass = Pass {
            mix: self,
            script: &self.scripts[trace.script],
            broker,
            target,
            client,
            trace,
            next: 0,
            line: 0,
            lease: None,
            began: Instant::now(),
            transaction: Transaction::None,
            autocommits: true,
        };
        while pass.next < pass.script.steps.len() {
            pass.step().await?;
        }
        Ok(())
    }
}

struct Pass<'a> {
    mix: &'a Mix,
    script: &'a Script,
    broker: &'a Broker,
    target: &'a str,
    client: &'a mut Client,
    trace: &'a mut Trace,
    next: usize,
    line: usize,
    /// With when it was given.
    lease: Option<(UntypedLease, Instant)>,
    /// When the present step began, or got its connection.
    began: Instant,
    transaction: Transaction,
    autocommits: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    /// A group has begun, and its first statement will begin one.
    Due,
    OfGroup,
    OfScript,
    /// With how many are open.
    OfSavepoints(usize),
}

impl Pass<'_> {
    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Request,
            format!("{}, line {}: {cause}", self.script.name, self.line),
        )
    }

    fn value(&mut self, expression: &Expression) -> Result<Variable> {
        let Client { variables, random } = self.client;
        let value = Evaluator {
            names: &self.mix.names,
            variables,
            random,
        }
        .value(expression);
        value.map_err(|cause| self.error(cause))
    }

    async fn step(&mut self) -> Result<()> {
        let (step, timed) = (&self.script.steps[self.next], self.script.timed[self.next]);
        (self.next, self.line, self.trace.failing) = (self.next + 1, step.line, timed);
        match &step.action {
            Action::Statement(statement, capture) => {
                self.statement(statement, capture.as_ref()).await?
            }
            Action::Set(slot, value) => self.client.variables[*slot] = Some(self.value(value)?),
            Action::Sleep(amount, unit) => {
                let amount = self
                    .value(amount)?
                    .int()
                    .map_err(|cause| self.error(cause))?;
                tokio::time::sleep(unit.saturating_mul(amount.clamp(0, u32::MAX.into()) as u32))
                    .await;
            }
            Action::Skip {
                unless: Some(test), ..
            } if self.value(test)?.is_true() => {}
            Action::Skip { to, .. } => self.next = *to,
            Action::StartGroup
                if self.transaction == Transaction::None
                    && matches!(self.mix.language, Language::Sql(_)) =>
            {
                self.transaction = Transaction::Due;
            }
            Action::StartGroup => {}
            Action::EndGroup
                if !matches!(self.transaction, Transaction::Due | Transaction::OfGroup) => {}
            Action::EndGroup => {
                if std::mem::replace(&mut self.transaction, Transaction::None)
                    == Transaction::OfGroup
                {
                    self.lease().await?.run_raw("COMMIT".into()).await?;
                }
            }
            Action::Shell {
                command,
                arguments,
                into,
            } => Box::pin(self.shell(command, arguments, *into)).await?,
        }
        if let Some(timed) = timed {
            let now = Instant::now();
            self.trace
                .steps
                .push((timed, now - std::mem::replace(&mut self.began, now)));
        }
        self.trace.failing = None;
        if self.next > self.script.last_use
            && let Some((_, since)) = self.lease.take()
        {
            self.trace.hold = self.began.saturating_duration_since(since);
            if matches!(
                self.transaction,
                Transaction::OfScript | Transaction::OfSavepoints(_)
            ) {
                return Err(self
                    .error("the script has ended inside its transaction, which was rolled back"));
            }
        }
        Ok(())
    }

    async fn lease(&mut self) -> Result<&mut UntypedLease> {
        let held = match self.lease.take() {
            Some(held) => held,
            None => {
                let failing = self.trace.failing.take();
                let (lease, now) = (
                    UntypedLease::take(self.broker, self.target).await?,
                    Instant::now(),
                );
                (self.trace.wait, self.trace.failing, self.began) =
                    (now - self.began, failing, now);
                (lease, now)
            }
        };
        Ok(&mut self.lease.insert(held).0)
    }

    async fn statement(&mut self, statement: &Statement, capture: Option<&Capture>) -> Result<()> {
        let is_sql = matches!(self.mix.language, Language::Sql(_));
        let written = |pass: &Self| {
            let text = statement.written(&pass.client.variables, &pass.mix.names);
            text.map_err(|cause| pass.error(cause))
        };
        if self.transaction == Transaction::Due && statement.effect != Effect::Begins {
            self.lease().await?.run_raw("BEGIN".into()).await?;
            self.transaction = Transaction::OfGroup;
        }
        let request = match statement.prepared(&self.client.variables, self.mix.protocol) {
            Some(request) => request,
            None if capture.is_some() || (self.script.is_one_request && !is_sql) => {
                Request::new(written(self)?)
            }
            None => {
                let text = written(self)?;
                self.lease().await?.run_raw(text).await?;
                self.follow(statement.effect);
                return Ok(());
            }
        };
        let mut rows = Rows::default();
        let is_put = statement.effect == Effect::Writes && (is_sql || capture.is_none());
        let read = |item| {
            if capture.is_some() {
                rows.add(item);
            }
        };
        match (self.script.is_one_request, is_put) {
            (true, _) => self.alone(request, is_put, read).await?,
            (false, true) => self.lease().await?.put(request, read).await?,
            (false, false) => self.lease().await?.get(request, read).await?,
        }
        self.follow(statement.effect);
        capture.map_or(Ok(()), |capture| self.keep(rows, capture))
    }

    /// Notes what a statement has done to the transaction.
    fn follow(&mut self, effect: Effect) {
        self.transaction = match (effect, self.transaction) {
            (Effect::Begins, _) => Transaction::OfScript,
            (Effect::Ends, _) | (Effect::Releases, Transaction::OfSavepoints(1)) => {
                Transaction::None
            }
            (Effect::Writes, Transaction::None) if !self.autocommits => Transaction::OfScript,
            (Effect::Saves, Transaction::None) => Transaction::OfSavepoints(1),
            (Effect::Saves, Transaction::OfSavepoints(count)) => {
                Transaction::OfSavepoints(count + 1)
            }
            (Effect::Releases, Transaction::OfSavepoints(count)) => {
                Transaction::OfSavepoints(count - 1)
            }
            (Effect::Autocommit(on), present) => {
                let commits = !std::mem::replace(&mut self.autocommits, on) && on;
                if commits { Transaction::None } else { present }
            }
            (_, present) => present,
        };
    }

    async fn alone(
        &mut self,
        request: Request,
        is_put: bool,
        mut read: impl FnMut(Item),
    ) -> Result<()> {
        let mut reply = match is_put {
            true => self.broker.put(self.target, request).await?,
            false => self.broker.get(self.target, request).await?,
        };
        while let Some(item) = reply.next().await {
            read(item?);
        }
        self.trace.wait = reply.waited();
        self.began += reply.waited();
        self.trace.hold = self.began.elapsed();
        Ok(())
    }

    fn keep(&mut self, rows: Rows, capture: &Capture) -> Result<()> {
        let (count, last) = match rows.bytes {
            Some(bytes) => {
                let text = String::from_utf8(bytes)
                    .map_err(|_| self.error("the reply is not UTF-8 text"))?;
                (1, Record::new().with("value", Value::Text(text)))
            }
            // A command's nil.
            None if rows.count == 0 && matches!(self.mix.language, Language::Commands) => {
                (1, Record::new().with("value", Value::Null))
            }
            None => (rows.count, rows.last),
        };
        if capture.wants_one_row && count != 1 {
            return Err(self.error(format_args!(r"\gset needs one row, and got {count}")));
        }
        for (column, value) in last.iter() {
            if let Some(slot) = self.mix.names.find(&format!("{}{column}", capture.prefix)) {
                self.client.variables[slot] = Some(Variable::captured(value.clone()));
            }
        }
        Ok(())
    }

    async fn shell(&mut self, text: &str, arguments: &[usize], into: Option<usize>) -> Result<()> {
        let mut command = Command::new("sh");
        command
            .args(["-c", text, "sh"])
            .stdin(Stdio::null())
            .stderr(Stdio::inherit());
        for slot in arguments {
            let unset = || {
                self.error(format_args!(
                    "the variable {} is not set",
                    self.mix.names.all[*slot]
                ))
            };
            command.arg(
                self.client.variables[*slot]
                    .as_ref()
                    .ok_or_else(unset)?
                    .to_string(),
            );
        }
        let output = tokio::task::spawn_blocking(move || command.output()).await;
        let output = (output.map_err(std::io::Error::from).flatten())
            .map_err(|error| self.error(format_args!("cannot run sh: {error}")))?;
        if !output.status.success() {
            return Err(self.error(format_args!("the command ended with {}", output.status)));
        }
        if let Some(slot) = into {
            let number = String::from_utf8_lossy(&output.stdout).trim().parse();
            let number = number.map_err(|_| self.error("the command did not print an integer"))?;
            self.client.variables[slot] = Some(Variable::Int(number));
        }
        Ok(())
    }
}

#[derive(Default)]
struct Rows {
    count: u64,
    last: Record,
    bytes: Option<Vec<u8>>,
}

impl Rows {
    fn add(&mut self, item: Item) {
        match item {
            Item::Record(record) => (self.count, self.last) = (self.count + 1, record),
            Item::Bytes(bytes) => self.bytes.get_or_insert_default().extend(bytes),
            _ => {}
        }
    }
}
