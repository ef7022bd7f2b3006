//! The one error type.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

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
    /// Every connection is in use, and the caller would not wait for one.
    PoolBusy,
    /// The minimums of a budget's pools do not fit its `max`.
    BudgetTooSmall,
}

/// A failure. Its text is complete without its [`source`](StdError::source), which is the
/// driver's own error where there is one.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    cause: Option<Cause>,
    retry_safe: bool,
    target: Option<Arc<str>>,
    message: String,
    outcomes: Vec<(String, Outcome)>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// An error of this kind with this text.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            cause: None,
            retry_safe: !matches!(kind, ErrorKind::OutcomeUnknown | ErrorKind::Internal),
            target: None,
            message: message.into(),
            outcomes: Vec::new(),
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

    /// Overrides what [`is_retry_safe`](Self::is_retry_safe) takes from the kind.
    #[must_use]
    pub fn with_retry_safe(self, safe: bool) -> Self {
        self.edit(|details| details.retry_safe = safe)
    }

    /// Sets the [`cause`](Self::cause).
    #[must_use]
    pub fn with_cause(self, cause: Cause) -> Self {
        self.edit(|details| details.cause = Some(cause))
    }

    /// Why it went wrong, if that is known.
    pub fn cause(&self) -> Option<Cause> {
        self.0.cause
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
        &self.0.outcomes
    }

    /// Adds the outcomes, each as a line of the text that ends in its remark.
    pub(crate) fn with_outcomes(
        self,
        outcomes: impl Iterator<Item = (String, Outcome, &'static str)>,
    ) -> Self {
        self.edit(|details| {
            details.outcomes.clear();
            for (name, outcome, remark) in outcomes {
                details.message += &format!("\n  {name}: {outcome}{remark}");
                details.outcomes.push((name, outcome));
            }
        })
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Names the pool, unless the error came from another one through a request's body.
    pub(crate) fn at(self, target: &Arc<str>) -> Self {
        self.edit(|details| {
            details.target.get_or_insert_with(|| target.clone());
        })
    }

    pub(crate) fn context(self, context: &str) -> Self {
        self.edit(|details| details.message = format!("{context}: {}", details.message))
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
                details.message = details.message.replace(secret, "***");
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
        f.write_str(&self.0.message)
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
