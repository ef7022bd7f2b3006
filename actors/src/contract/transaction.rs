//! Whether work can be rolled back, and what became of it.

use std::fmt;

use serde::Serialize;

/// Whether a resource's work can be rolled back. It follows from its type and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TransactionLevel {
    /// Each request takes effect at once, in a scope too.
    None,
    /// A scope's work on this resource is committed or rolled back as one.
    Local,
}

/// What became of a scope's work on one resource, from [`Error::outcomes`](crate::Error::outcomes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// Its puts took effect or, if it had only gets, they were acknowledged.
    Committed,
    /// None of it took effect, and what was read is there to be read again.
    RolledBack,
    /// The server may have done it, and its answer was lost.
    Unknown,
}

/// What a transaction may see of those that run beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// Each statement sees what was committed before it began.
    ReadCommitted,
    /// All statements see the same.
    RepeatableRead,
    /// The outcome is as if the transactions had run one after another, or one of them fails.
    Serializable,
}

/// As SQL writes it.
impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReadCommitted => "READ COMMITTED",
            Self::RepeatableRead => "REPEATABLE READ",
            Self::Serializable => "SERIALIZABLE",
        })
    }
}

/// How a transaction is to begin.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionOptions {
    /// `None` leaves it to the server.
    pub isolation: Option<Isolation>,
    /// Whether the server is to refuse writes.
    pub read_only: bool,
    /// Names and values that hold until it ends. Both are users' text.
    pub settings: Vec<(String, String)>,
}

partial_debug!(TransactionOptions: isolation, read_only);

impl fmt::Display for TransactionLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Local => "local",
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Committed => "committed",
            Self::RolledBack => "rolled back",
            Self::Unknown => "unknown",
        })
    }
}
