//! What a type holds, and how it is spoken to.

use serde::{Serialize, Serializer};

use super::Commands;

/// What a type holds, and so what its gets and puts mean. Flows, the server and the command go by
/// this, and never by a type's name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Model {
    /// SQL tables. A get is a query. A put with a body inserts its records into the table that WHAT
    /// names, or upserts them by the [key](crate::Request::key_columns). One without a body is a
    /// statement, and reports the rows that it affected.
    ///
    /// SQL cannot log in, so a resource [without the environment](crate::Resource::without_environment)
    /// inherits the default `on_connect` only in this model.
    Tables(Dialect),
    /// Files, whose path is WHAT. A put stores its body. A get of a file gives its bytes, and obeys
    /// the metadata `after` (`keep`, `delete` or `move`) and `move_to` once its scope commits. A get
    /// of a folder gives a record for each entry, with `name`, `kind`, `size` and `modified`.
    Files(Storage),
    /// Queues, whose name is WHAT. A put sends each item of its body as a message. A get consumes,
    /// as [`Get::is_queue`](super::Get::is_queue) describes. If its reply has the metadata `settle`,
    /// a flow delivers and acknowledges what it holds before it gets more.
    Messages(Queue),
    /// Keys. WHAT is a command, and a put's body is its last argument.
    Keys(&'static dyn Commands),
    /// A service that answers requests. A flow sends it one record at a time, or with the metadata
    /// `records` a batch.
    ///
    /// A get's reply may be one page of several. Its metadata `next_page` is then the WHAT of the
    /// next get, and `this_page` its own; or `next_page_refused` says why there can be no such get.
    Service(Service),
    /// None of these. A flow repeats its get at each poll, and puts a batch of records in one request
    /// if it has transactions.
    Other,
}

impl Model {
    /// One word in lower case, such as `tables`. It is also the serialized form.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tables(_) => "tables",
            Self::Files(_) => "files",
            Self::Messages(_) => "messages",
            Self::Keys(_) => "keys",
            Self::Service(_) => "service",
            Self::Other => "other",
        }
    }

    /// Whether a file is put as its records. Otherwise it is put as it is, which loses nothing.
    pub fn takes_records(&self) -> bool {
        matches!(self, Self::Tables(_) | Self::Messages(_))
    }

    /// Whether every get takes away what it reads.
    pub fn get_consumes(&self) -> bool {
        matches!(self, Self::Messages(_))
    }
}

impl Serialize for Model {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// How flows and the load tester write SQL for a type. Every dialect must have `limit N` and, unless it
/// [expands](Self::expands_rows()) them, comparisons of rows such as `(a, b) > (1, 2)`.
///
/// ```
/// use tollgate_actors::adapter::Dialect;
///
/// const DIALECT: Dialect = Dialect::STANDARD.quotes('[', ']').numbered("@p");
/// assert_eq!(DIALECT.quoted("a]b"), "[a]]b]");
/// assert_eq!(DIALECT.placeholder(2), "@p2");
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Dialect {
    quotes: (char, char),
    numbered: Option<&'static str>,
    /// See [`row_locks`](Self::row_locks()).
    pub row_locks: Option<(&'static str, &'static str)>,
    /// See [`locks_gaps`](Self::locks_gaps()).
    pub locks_gaps: bool,
    /// See [`as_stored`](Self::as_stored()).
    pub as_stored: &'static str,
    /// See [`reads_block_writes`](Self::reads_block_writes()).
    pub reads_block_writes: bool,
    /// See [`long_text`](Self::long_text()).
    pub long_text: &'static str,
    /// See [`expands_rows`](Self::expands_rows()).
    pub expands_rows: bool,
    /// See [`open_transactions`](Self::open_transactions()).
    pub open_transactions: Option<&'static str>,
    /// See [`dirty_reads`](Self::dirty_reads()).
    pub dirty_reads: Option<&'static str>,
    /// See [`origin`](Self::origin()).
    pub origin: &'static [&'static str],
    /// See [`infers_types`](Self::infers_types()).
    pub infers_types: bool,
    /// See [`backslash_escapes`](Self::backslash_escapes()).
    pub backslash_escapes: bool,
    /// See [`nests_comments`](Self::nests_comments()).
    pub nests_comments: bool,
    /// See [`hash_comments`](Self::hash_comments()).
    pub hash_comments: bool,
    /// See [`lock_waits`](Self::lock_waits()).
    pub lock_waits: Option<&'static str>,
}

impl Dialect {
    /// Names in double quotes, `?` for an argument, and no locks on rows.
    pub const STANDARD: Self = Self {
        quotes: ('"', '"'),
        numbered: None,
        row_locks: None,
        locks_gaps: false,
        as_stored: "",
        reads_block_writes: false,
        long_text: "text",
        expands_rows: false,
        open_transactions: None,
        dirty_reads: None,
        origin: &[],
        infers_types: false,
        backslash_escapes: false,
        nests_comments: false,
        hash_comments: false,
        lock_waits: None,
    };

    /// Sets what stands around a name. Within the name, `close` is doubled.
    pub const fn quotes(mut self, open: char, close: char) -> Self {
        self.quotes = (open, close);
        self
    }

    /// Writes an argument as `prefix` and its number, such as `$1`.
    pub const fn numbered(mut self, prefix: &'static str) -> Self {
        self.numbered = Some(prefix);
        self
    }

    /// Sets the endings of a query that locks its rows: one waits for the rows that others have
    /// locked, and one skips them. Without these, only one flow may read an outbox.
    pub const fn row_locks(mut self, waiting: &'static str, skipping: &'static str) -> Self {
        self.row_locks = Some((waiting, skipping));
        self
    }

    /// Says that those locks also keep new rows out, unless the isolation level is
    /// [`ReadCommitted`](crate::Isolation::ReadCommitted).
    pub const fn locks_gaps(mut self) -> Self {
        self.locks_gaps = true;
        self
    }

    /// Sets what a query puts before a column to get its value exactly as it is stored.
    pub const fn as_stored(mut self, prefix: &'static str) -> Self {
        self.as_stored = prefix;
        self
    }

    /// Says that no connection can write while a query's rows are still being read.
    pub const fn reads_block_writes(mut self) -> Self {
        self.reads_block_writes = true;
        self
    }

    /// Sets the type of a column for text of any length, in place of `text`.
    pub const fn long_text(mut self, name: &'static str) -> Self {
        self.long_text = name;
        self
    }

    /// Writes `(a, b) > (1, 2)` as `a > 1 or a = 1 and b > 2`, for a server that uses an index only then.
    pub const fn expands_rows(mut self) -> Self {
        self.expands_rows = true;
        self
    }

    /// Sets a query with a row for each open transaction of another session: a text that names it,
    /// and whether it has written. A cursor goes on watching the rows that it has read until those
    /// that were open then have ended.
    pub const fn open_transactions(mut self, query: &'static str) -> Self {
        self.open_transactions = Some(query);
        self
    }

    /// In place of [`open_transactions`](Self::open_transactions()), sets the name of the metadata
    /// whose value `true` makes a get give uncommitted rows too.
    pub const fn dirty_reads(mut self, name: &'static str) -> Self {
        self.dirty_reads = Some(name);
        self
    }

    /// Sets queries that tell which source a flow reads. Each gives a row of facts. A null, or a
    /// query that the server refuses, says nothing.
    ///
    /// | column | meaning |
    /// | --- | --- |
    /// | `cluster`, `database`, `relation` | If one changes, a cursor refuses the source as another. |
    /// | `server` | It stands for `cluster` where a failover changes it. |
    /// | `reuses_ids` | A new row may get the id of one that was deleted. |
    /// | any other | If it or `server` changes, the source must still have the delivered rows. |
    ///
    /// `{table}` is an argument with the table as the settings write it, or null for a query.
    /// `{schema}` and `{name}` are its parts without quotes, or null and the query's text.
    /// `{column}` is the first that orders the rows.
    pub const fn origin(mut self, queries: &'static [&'static str]) -> Self {
        self.origin = queries;
        self
    }

    /// Says that an argument takes its type from the statement and not from its value, so that it
    /// needs a cast to `integer`, `bigint` or `numeric` to stand for a literal.
    pub const fn infers_types(mut self) -> Self {
        self.infers_types = true;
        self
    }

    /// Says that a backslash escapes the next character in any quoted text.
    pub const fn backslash_escapes(mut self) -> Self {
        self.backslash_escapes = true;
        self
    }

    /// Says that a `/*` in a comment needs its own `*/`.
    pub const fn nests_comments(mut self) -> Self {
        self.nests_comments = true;
        self
    }

    /// Says that `#` begins a comment, and `--` only before a space.
    pub const fn hash_comments(mut self) -> Self {
        self.hash_comments = true;
        self
    }

    /// Sets a query whose last value is the number of sessions that are waiting for a lock. A sweep
    /// of the load tester samples it.
    pub const fn lock_waits(mut self, query: &'static str) -> Self {
        self.lock_waits = Some(query);
        self
    }

    pub(crate) fn name_quotes(&self) -> (char, char) {
        self.quotes
    }

    /// A column's name, as a statement has it.
    pub fn quoted(&self, name: &str) -> String {
        let (open, close) = self.quotes;
        let name = name.replace(close, &format!("{close}{close}"));
        format!("{open}{name}{close}")
    }

    /// What stands for an argument, counting from 1.
    pub fn placeholder(&self, number: usize) -> String {
        (self.numbered).map_or_else(|| "?".to_owned(), |prefix| format!("{prefix}{number}"))
    }
}

/// Where a type's [files](Model::Files) are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Storage {
    /// On this machine, so their times are exact and tell how long a file has been left alone.
    Local,
    /// Elsewhere, so a flow must watch a file to know that.
    Remote,
}

/// What a flow needs of a type's [queues](Model::Messages).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queue {
    /// A flow reads only in [transactions](super::Transact), and so loses no message.
    Transactional,
}

/// How a flow calls a [service](Model::Service).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Service {
    /// See [`streams`](Self::streams()).
    pub streams: bool,
    /// See [`gets_with_arguments`](Self::gets_with_arguments()).
    pub gets_with_arguments: bool,
}

impl Service {
    /// A flow asks it with a put, or with a get if the metadata `method` is `get`.
    pub const PLAIN: Self = Self {
        streams: false,
        gets_with_arguments: false,
    };

    /// Says that a put takes the chunks of its body as one document, of any size.
    pub const fn streams(mut self) -> Self {
        self.streams = true;
        self
    }

    /// Says that a request with arguments is whole without a body, so a flow asks with a get.
    pub const fn gets_with_arguments(mut self) -> Self {
        self.gets_with_arguments = true;
        self
    }
}
