//! What a source's `what` names.

const QUOTES: [char; 4] = ['"', '`', '[', ']'];

#[derive(Debug, PartialEq)]
pub(super) enum Relation {
    /// Its name as the settings write it.
    Table(String),
    Query(String),
}

impl Relation {
    pub(super) fn of(what: &str) -> Self {
        // Servers differ in what begins a line's comment, so those at the start are left out.
        let mut what = what.trim();
        while what.starts_with("--") || what.starts_with('#') {
            what = what.split_once('\n').map_or("", |(_, rest)| rest.trim());
        }
        let is_comment = |line: &str| {
            let line = line.trim();
            line.is_empty()
                || line.starts_with("--")
                || line.starts_with("/*") && line.ends_with("*/")
        };
        // With a quote after it, a semicolon may be in a string.
        while let Some((before, after)) = what.rsplit_once(';')
            && after.lines().all(is_comment)
            && after.matches('\'').count().is_multiple_of(2)
        {
            what = before.trim_end();
        }
        let mut words = what.split(|one: char| !one.is_alphanumeric() && !"_.$".contains(one));
        let first = words.next().unwrap_or("");
        let is_verb = |verb: &&str| first.eq_ignore_ascii_case(verb);
        match what.starts_with(['(', '/'])
            || ["select", "with", "values", "table"].iter().any(is_verb)
        {
            true => Self::Query(what.to_owned()),
            false => Self::Table(what.to_owned()),
        }
    }

    /// What stands after `from`.
    pub(super) fn sql(&self) -> String {
        match self {
            Self::Table(name) => name.clone(),
            // On its own line, since the query may end with a comment.
            Self::Query(text) => format!("({text}\n)"),
        }
    }

    pub(super) fn table(&self) -> Option<&str> {
        match self {
            Self::Table(name) => Some(name),
            Self::Query(_) => None,
        }
    }

    /// A table's schema and name without their quotes, or a query's text.
    pub(super) fn schema_and_name(&self) -> (Option<&str>, &str) {
        match self {
            Self::Query(text) => (None, text),
            Self::Table(whole) => match whole.rsplit_once('.') {
                Some((schema, name)) if name.matches(QUOTES).count().is_multiple_of(2) => {
                    (Some(schema.trim_matches(QUOTES)), name.trim_matches(QUOTES))
                }
                _ => (None, whole.trim_matches(QUOTES)),
            },
        }
    }
}
