//! The one error type.

use std::error::Error as StdError;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::Outcome;

/// Any error, as adapters and hooks return them.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A result whose error is Tollgate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A deadline passed: the wait for a connection, a get that made no progress, or a shutdown.
    Timeout,
    /// A limit refused the caller at once, such as `max_waiting`, or the caller was shed. Or the
    /// server turned the request down for a reason that may pass and is not the request's fault,
    /// such as a deadlock, a full disk or being read-only.
    Overloaded,
    /// The server could not be reached, or the connection failed before the request took effect.
    Connection,
    /// The server refused the credentials.
    Authentication,
    /// The request's own fault: the server refused it, or a value could not be converted.
    Request,
    /// The request may have reached the server, and its reply was lost.
    OutcomeUnknown,
    /// A URL or a setting is wrong. Trying again cannot help.
    Settings,
    /// No resource has this name, or no adapter takes this URL.
    UnknownTarget,
    /// The adapter does not offer this operation.
    Unsupported,
    /// The broker was shut down, or its runtime ended.
    Stopped,
    /// An adapter or an actor panicked.
    Internal,
}

impl ErrorKind {
    /// The kind's name in snake case, such as `outcome_unknown`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Overloaded => "overloaded",
            Self::Connection => "connection",
            Self::Authentication => "authentication",
            Self::Request => "request",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Settings => "settings",
            Self::UnknownTarget => "unknown_target",
            Self::Unsupported => "unsupported",
            Self::Stopped => "stopped",
            Self::Internal => "internal",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Why it went wrong, where that is known more exactly than by the [`ErrorKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// No connection to the server can be made.
    Down,
    /// The server, or a gateway before it, answers that it cannot serve for now.
    Unavailable,
    /// The server or the session takes no writes.
    ReadOnly,
    /// The server wants fewer requests. See [`Error::retry_after`].
    RateLimited,
    /// The server lacks disk, memory or another supply.
    Exhausted,
    /// The server refused the login.
    Credentials,
    /// The transaction conflicted with another, and may succeed if it is run again.
    SerializationFailure,
    /// The server ended the transaction to break a deadlock.
    Deadlock,
    /// Another session held a lock for too long.
    LockTimeout,
    /// The server stopped the statement at its time limit. PostgreSQL reports a cancelled
    /// statement with the same code.
    StatementTimeout,
    /// The server put this request off, as with greylisting. It may take others meanwhile.
    Deferred,
    /// The server failed while it worked on the request, which may or may not be to blame.
    ServerFault,
    /// The data is at fault, and other data may pass. See [`Error::records`].
    ThisRecord,
    /// No data would pass: the statement, the table, the path or a permission is wrong.
    EveryRecord,
    /// The minimums of a budget's pools do not fit its `max`.
    BudgetTooSmall,
    /// This machine has no free port, or no address, to connect from.
    OutOfPorts,
    /// This process or machine has reached its limit of open files.
    OutOfFiles,
}

impl Cause {
    /// The cause's name in snake case, such as `serialization_failure`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Unavailable => "unavailable",
            Self::ReadOnly => "read_only",
            Self::RateLimited => "rate_limited",
            Self::Exhausted => "exhausted",
            Self::Credentials => "credentials",
            Self::SerializationFailure => "serialization_failure",
            Self::Deadlock => "deadlock",
            Self::LockTimeout => "lock_timeout",
            Self::StatementTimeout => "statement_timeout",
            Self::Deferred => "deferred",
            Self::ServerFault => "server_fault",
            Self::ThisRecord => "this_record",
            Self::EveryRecord => "every_record",
            Self::BudgetTooSmall => "budget_too_small",
            Self::OutOfPorts => "out_of_ports",
            Self::OutOfFiles => "out_of_files",
        }
    }

    /// What this machine has run out of, if a system error in the chain of `error` says so.
    pub fn of_shortage(error: &(dyn StdError + 'static)) -> Option<Self> {
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        std::iter::successors(Some(error), |&error| error.source())
            .filter_map(|error| error.downcast_ref::<std::io::Error>())
            .find_map(|error| match (error.kind(), error.raw_os_error()) {
                (std::io::ErrorKind::AddrNotAvailable, _) => Some(Self::OutOfPorts),
                (_, Some(ENFILE | EMFILE)) if cfg!(unix) => Some(Self::OutOfFiles),
                _ => None,
            })
    }
}

/// A failure. Programs read its fields; its text is for people, and is complete without its
/// [`source`](StdError::source), which is the driver's own error where there is one.
///
/// ```
/// # use tollgate_actors::{Cause, Error, ErrorKind};
/// let error = Error::new(ErrorKind::Request, "too long").with_code("22001");
/// let error = error.with_record(7).with_column("name");
/// assert_eq!(error.to_string(), "record 7, column `name`: too long");
/// assert_eq!(error.cause(), Some(Cause::ThisRecord));
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

/// The text is `target`, the record and column, `reason` and `outcome_lines`, in this order.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    retry_safe: bool,
    is_busy: bool,
    facts: Facts,
    target: Option<Arc<str>>,
    /// False where `reason` quotes an error that names the record and column already.
    shows_record: bool,
    reason: String,
    outcome_lines: String,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

/// What stays true of an error when it is put in other words.
#[derive(Clone, Default)]
struct Facts {
    cause: Option<Cause>,
    code: Option<String>,
    records: Option<RangeInclusive<u64>>,
    column: Option<String>,
    stored: Vec<u64>,
    retry_after: Option<Duration>,
    settings: Vec<String>,
    outcomes: Vec<(String, Outcome)>,
    is_unanswered: bool,
}

impl Error {
    /// An error of this kind with this text.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            retry_safe: !matches!(kind, ErrorKind::OutcomeUnknown | ErrorKind::Internal),
            is_busy: false,
            facts: Facts::default(),
            target: None,
            shows_record: false,
            reason: message.into(),
            outcome_lines: String::new(),
            source: None,
        }))
    }

    /// An error whose text is that of `source` and its causes.
    pub fn from_source(kind: ErrorKind, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let mut message = source.to_string();
        for cause in std::iter::successors(source.source(), |&cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(kind, message).with_source(source)
    }

    /// Keeps `source` for callers who downcast, without changing the text.
    #[must_use]
    pub fn with_source(self, source: impl Into<BoxError>) -> Self {
        self.edit(|details| details.source = Some(source.into().into()))
    }

    /// Drops the source, as one must that would show a secret.
    #[must_use]
    pub fn without_source(self) -> Self {
        self.edit(|details| details.source = None)
    }

    /// Makes this the report of `inner` in other words. It takes `inner` as its source, and all of
    /// its fields but the kind, the resource and whether a retry is safe.
    #[must_use]
    pub fn caused_by(self, inner: Self) -> Self {
        let facts = Facts {
            cause: inner.cause(),
            ..inner.0.facts.clone()
        };
        self.edit(|details| (details.facts, details.shows_record) = (facts, false))
            .with_source(inner)
    }

    /// Overrides what [`is_retry_safe`](Self::is_retry_safe) takes from the kind.
    #[must_use]
    pub fn with_retry_safe(self, safe: bool) -> Self {
        self.edit(|details| details.retry_safe = safe)
    }

    /// Sets the [`cause`](Self::cause).
    #[must_use]
    pub fn with_cause(self, cause: impl Into<Option<Cause>>) -> Self {
        self.edit(|details| details.facts.cause = cause.into())
    }

    /// Sets the server's [`code`](Self::code), without changing the text. It is shown even to
    /// those who may not see the text, so it must not hold an address or a secret.
    #[must_use]
    pub fn with_code(self, code: impl fmt::Display) -> Self {
        self.with_optional_code(Some(code))
    }

    /// As [`with_code`](Self::with_code), for a driver's error that need not be the server's.
    #[must_use]
    pub fn with_optional_code(self, code: Option<impl fmt::Display>) -> Self {
        self.edit(|details| details.facts.code = code.map(|code| code.to_string()))
    }

    /// Names the record at fault, counted from 1, here and in the text.
    #[must_use]
    pub fn with_record(self, number: u64) -> Self {
        self.with_records(number..=number)
    }

    /// Names the [`records`](Self::records) of which one is at fault, here and in the text.
    #[must_use]
    pub fn with_records(self, numbers: RangeInclusive<u64>) -> Self {
        self.edit(|details| (details.facts.records, details.shows_record) = (Some(numbers), true))
    }

    /// Names the [`column`](Self::column) at fault, here and in the text.
    #[must_use]
    pub fn with_column(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        self.edit(|details| (details.facts.column, details.shows_record) = (name, true))
    }

    /// Says which records are [`stored`](Self::stored) in spite of the failure.
    #[must_use]
    pub fn with_stored(self, numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_unstable();
        numbers.dedup();
        self.edit(|details| details.facts.stored = numbers)
    }

    /// Sets [`retry_after`](Self::retry_after), to an hour at most.
    #[must_use]
    pub fn with_retry_after(self, delay: impl Into<Option<Duration>>) -> Self {
        let delay = delay
            .into()
            .map(|delay| delay.min(Duration::from_secs(3600)));
        self.edit(|details| details.facts.retry_after = delay)
    }

    /// Names the [`settings`](Self::settings) at fault, without changing the text.
    #[must_use]
    pub fn with_settings(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        self.edit(|details| details.facts.settings = names)
    }

    /// Names the [`resource`](Self::resource), unless one is named already. The broker does this
    /// for an adapter's errors.
    #[must_use]
    pub fn with_resource(self, name: &str) -> Self {
        self.at(&name.into())
    }

    /// Replaces the [`reason`](Self::reason), and keeps all else.
    #[must_use]
    pub fn with_reason(self, reason: impl Into<String>) -> Self {
        self.edit(|details| details.reason = reason.into())
    }

    /// Why it went wrong, if that is known.
    pub fn cause(&self) -> Option<Cause> {
        self.0.facts.cause.or(match self.0.kind {
            ErrorKind::Authentication => Some(Cause::Credentials),
            _ => self.records().map(|_| Cause::ThisRecord),
        })
    }

    /// The server's own code, such as PostgreSQL's SQLSTATE `40001` or HTTP's status `429`.
    pub fn code(&self) -> Option<&str> {
        self.0.facts.code.as_deref()
    }

    /// The record at fault, counted from 1. There are several if the server does not say which.
    pub fn records(&self) -> Option<RangeInclusive<u64>> {
        self.0.facts.records.clone()
    }

    /// The column of the value at fault.
    pub fn column(&self) -> Option<&str> {
        self.0.facts.column.as_deref()
    }

    /// The [`column`](Self::column) as `Display` names it, for a message that tells the record's
    /// place in its own way.
    pub fn column_label(&self) -> Option<String> {
        (self.column()).map(|name| format!("column `{}`", name.escape_debug()))
    }

    /// The records of a failed put that have taken effect all the same, in order, counted from 1.
    pub fn stored(&self) -> &[u64] {
        &self.0.facts.stored
    }

    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.facts.retry_after
    }

    /// The settings at fault, by their keys in a settings file, such as `min` or `budgets.main`.
    pub fn settings(&self) -> &[String] {
        &self.0.facts.settings
    }

    /// The name of the resource, with which the text begins.
    pub fn resource(&self) -> Option<&str> {
        self.0.target.as_deref()
    }

    /// The text without the resource, record, column and outcomes that stand around it.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether sending the request again cannot make it take effect twice. It does not say
    /// whether the retry would succeed. For a failure that ends a [`Scope`](crate::Scope), it
    /// answers for all of that scope's work.
    pub fn is_retry_safe(&self) -> bool {
        self.0.retry_safe
    }

    /// For a failure in a [`Scope`](crate::Scope): each resource that had unsettled work, by name,
    /// and what became of that work. Empty for any other error.
    pub fn outcomes(&self) -> &[(String, Outcome)] {
        &self.0.facts.outcomes
    }

    /// An error about a URL or a setting.
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    /// What `try_lease` turns into `None`, so no user sees it.
    pub(crate) fn busy() -> Self {
        Self::new(ErrorKind::Overloaded, "every connection is in use")
            .edit(|details| details.is_busy = true)
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.0.is_busy
    }

    /// Notes that the server gave no answer in time.
    pub(crate) fn unanswered(self) -> Self {
        self.edit(|details| details.facts.is_unanswered = true)
    }

    pub(crate) fn is_unanswered(&self) -> bool {
        self.0.facts.is_unanswered
    }

    /// Adds the outcomes, each as a line of the text that ends in its remark.
    pub(crate) fn with_outcomes(
        self,
        outcomes: impl Iterator<Item = (String, Outcome, &'static str)>,
    ) -> Self {
        self.edit(|details| {
            details.facts.outcomes.clear();
            details.outcome_lines.clear();
            for (name, outcome, remark) in outcomes {
                details.outcome_lines += &format!("\n  {name}: {outcome}{remark}");
                details.facts.outcomes.push((name, outcome));
            }
        })
    }

    /// Names the pool, unless the error came from another one through a request's body.
    pub(crate) fn at(self, target: &Arc<str>) -> Self {
        self.edit(|details| {
            details.target.get_or_insert_with(|| target.clone());
        })
    }

    pub(crate) fn context(self, context: &str) -> Self {
        let reason = format!("{context}: {}{}", self.record_label(), self.reason());
        self.edit(|details| (details.reason, details.shows_record) = (reason, false))
    }

    /// Such as "record 7, column `id`: ".
    fn record_label(&self) -> String {
        let records = self.records().map(|numbers| match numbers.into_inner() {
            (first, last) if first == last => format!("record {first}"),
            (first, last) => format!("one of records {first} to {last}"),
        });
        let column = self.column_label();
        match Vec::from_iter(records.into_iter().chain(column)).join(", ") {
            label if self.0.shows_record => label + ": ",
            _ => String::new(),
        }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|details| details.kind = kind)
    }

    /// Blanks `secrets` in the text, and drops a source that would show one.
    pub(crate) fn without<'a>(self, secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
        secrets.fold(self, |error, secret| {
            let shows = |cause: &dyn StdError| format!("{cause} {cause:?}").contains(secret);
            let in_source = std::iter::successors(error.source(), |&e| e.source()).any(shows);
            error.edit(|details| {
                details.reason = details.reason.replace(secret, "***");
                details.facts.code.take_if(|code| code == secret);
                if in_source {
                    details.source = None;
                }
            })
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(target) = &self.0.target {
            write!(f, "{target}: ")?;
        }
        let (label, outcomes) = (self.record_label(), &self.0.outcome_lines);
        write!(f, "{label}{}{outcomes}", self.reason())
    }
}

/// Reads like the text, because `unwrap` and a failing `main` print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {self}", self.0.kind)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
