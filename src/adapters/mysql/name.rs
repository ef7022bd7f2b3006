//! Names of tables and columns. Users' names reach a statement only through these types, so they
//! stay names.

use std::fmt::{self, Display};

use crate::adapters::sql::{is_bare, qualified_name};

/// Displays a name as a quoted identifier.
pub(super) struct Quoted<'a>(pub(super) &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.0.replace('`', "``"))
    }
}

/// Displays text as a literal that reads the same in every `sql_mode`.
pub(super) struct Literal<'a>(pub(super) &'a str);

impl Display for Literal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_utf8mb4 X'")?;
        self.0
            .bytes()
            .try_for_each(|byte| write!(f, "{byte:02x}"))?;
        f.write_str("'")
    }
}

/// A table's name, which displays as quoted SQL. Its letter case is the server's business.
#[derive(PartialEq, Eq)]
pub(super) struct Name {
    pub(super) database: Option<String>,
    pub(super) table: String,
}

impl Name {
    /// Takes `item` or `shop.item`, each part bare, in backticks or in double quotes.
    pub(super) fn parse(what: &str) -> Option<Self> {
        let (database, table) = qualified_name(what, &['`', '"'], str::to_owned)?;
        Some(Self { database, table })
    }

    /// What [`parse`](Self::parse) takes, with no more quotes than that needs.
    pub(super) fn plain(&self) -> String {
        let part = |name: &String| match name.chars().all(is_bare) && name.trim() == name {
            true => name.clone(),
            false => Quoted(name).to_string(),
        };
        let parts = self.database.iter().chain([&self.table]);
        Vec::from_iter(parts.map(part)).join(".")
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(database) = &self.database {
            write!(f, "{}.", Quoted(database))?;
        }
        Quoted(&self.table).fmt(f)
    }
}

#[test]
fn a_name_that_ends_in_a_wide_space_keeps_its_quotes() {
    let quoted = "`item\u{3000}`";
    assert_eq!(Name::parse(quoted).unwrap().plain(), quoted);
}
