//! A client's prepared statements.

use std::sync::Arc;

use hashlink::LinkedHashMap;

use super::message::Refusal;
use super::settings::digest;
use super::text::Text;
use crate::postgres::relay::{Digest, Reports, split_name};

/// The most that one client's statements may take together.
const LARGEST_MIB: usize = 64;

/// About what a statement takes beside its text.
const OVERHEAD: usize = 256;

/// The server turns these into a time when it parses a statement, which is then no other client's.
const MOMENTS: [&str; 4] = ["'now", "'today", "'tomorrow", "'yesterday"];

pub(super) struct Statement {
    /// Its text with the zero byte, and its parameters' types.
    pub(super) definition: Box<[u8]>,
    pub(super) text: Option<Arc<Text>>,
    /// Of the settings under which its text is what the client meant, unless it is that under all.
    lexing: Option<Digest>,
    size: usize,
    /// What the server has made of it.
    pub(super) described: Option<Described>,
    /// Its name on the server, while the client's Parse of it is unanswered.
    pub(super) fresh: Option<Box<[u8]>>,
}

#[derive(Clone, Copy)]
pub(super) struct Described {
    /// Of its result's columns.
    pub(super) columns: Digest,
    /// Of those and its definition. Clients share the statements that have the same.
    identity: Digest,
}

fn lexing(reports: &Reports) -> Digest {
    let matters = |report: &&Vec<u8>| {
        matches!(
            split_name(report).0,
            b"client_encoding" | b"standard_conforming_strings"
        )
    };
    digest(reports.iter().filter(matters).map(Vec::as_slice))
}

impl Statement {
    /// `reports` are the client's.
    pub(super) fn new(definition: &[u8], reports: &Reports) -> Self {
        let sql = split_name(definition).0;
        Self {
            definition: definition.into(),
            text: Text::of(sql),
            lexing: (!sql.is_ascii() || sql.contains(&b'\\')).then(|| lexing(reports)),
            size: definition.len() + OVERHEAD,
            described: None,
            fresh: None,
        }
    }

    pub(super) fn sql(&self) -> &[u8] {
        split_name(&self.definition).0
    }

    pub(super) fn lists_statements(&self) -> bool {
        self.text.as_ref().is_some_and(|text| text.lists_statements)
    }

    /// Whether the server would read its text as it did at first.
    pub(super) fn reads_the_same(&self, reports: &Reports) -> bool {
        self.lexing.is_none_or(|first| first == lexing(reports))
    }

    /// Of the body of a RowDescription, or of no bytes for no rows. It leaves out what the server itself
    /// would let change: which table a column comes from.
    pub(super) fn columns(&self, description: &[u8]) -> Digest {
        let mut rest = description.get(2..).unwrap_or_default();
        if self.text.as_ref().is_some_and(|text| text.has_late_columns) {
            rest = &[];
        }
        let columns = std::iter::from_fn(|| {
            let (name, after) = split_name(rest);
            let facts;
            (facts, rest) = after.split_at_checked(18)?;
            Some([name, &facts[6..16]])
        });
        digest(columns.flatten())
    }

    /// Fixes the types that the server has found for its parameters, as the server does.
    pub(super) fn describe(&mut self, parameters: &[u8], columns: Digest) {
        self.definition = [self.sql(), b"\0", parameters].concat().into();
        let lower = self.sql().to_ascii_lowercase();
        let is_dated = MOMENTS
            .iter()
            .any(|word| memchr::memmem::find(&lower, word.as_bytes()).is_some());
        let own = if is_dated { fastrand::u64(..) } else { 0 };
        let identity = digest([&*self.definition, &columns, &own.to_be_bytes()]);
        self.described = Some(Described { columns, identity });
    }

    /// What a connection keeps it under, for clients whose settings have this `reading`.
    pub(super) fn key(&self, reading: &Digest) -> Option<Digest> {
        let identity = self.described?.identity;
        Some(std::array::from_fn(|nth| identity[nth] ^ reading[nth]))
    }
}

/// By their names, each with its zero byte.
#[derive(Default)]
pub(super) struct Statements {
    named: LinkedHashMap<Box<[u8]>, Statement>,
    size: usize,
    pub(super) unnamed: Option<Box<Statement>>,
}

impl Statements {
    pub(super) fn get(&self, name: &[u8]) -> Option<&Statement> {
        self.named.get(name)
    }

    pub(super) fn get_mut(&mut self, name: &[u8]) -> Option<&mut Statement> {
        self.named.get_mut(name)
    }

    /// The oldest first.
    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.named.keys().map(|name| &**name)
    }

    pub(super) fn insert(&mut self, name: &[u8], statement: Statement) -> Result<(), Refusal> {
        self.remove(name);
        self.size += statement.size + name.len();
        self.named.insert(name.into(), statement);
        match self.size <= LARGEST_MIB << 20 {
            true => Ok(()),
            false => Err(Refusal::new(
                "statements",
                "54000",
                format!(
                    "this session's prepared statements take more than {LARGEST_MIB} MiB; close some"
                ),
            )),
        }
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> Option<Statement> {
        let removed = self.named.remove(name)?;
        self.size -= removed.size + name.len();
        Some(removed)
    }

    pub(super) fn clear(&mut self) {
        (self.named, self.size) = Default::default();
    }
}
