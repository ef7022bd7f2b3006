//! Which column a record's field is for, and what a put asks for those columns.

use std::fmt::Display;

use super::convert::{Reading, did_you_mean};
use super::{quoted_list, refused};
use crate::{Notation, Request, Result};

pub(crate) const NULL_IN_KEY: &str =
    "it is part of the key, and a null matches no row, so each put would add another";

/// The place of the column with this name; or else of the only one that differs from it in letter
/// case, or else also in spaces, `_` and `-`.
pub(crate) fn find_column<'a>(
    table: &impl Display,
    columns: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Result<usize, String> {
    if let Some(place) = columns.clone().position(|own| own == name) {
        return Ok(place);
    }
    let shown = name.escape_debug();
    let joined: fn(&str) -> String = |name| {
        let is_gap = |c: char| c.is_whitespace() || matches!(c, '_' | '-');
        name.to_lowercase().replace(is_gap, "")
    };
    for fold in [str::to_lowercase, joined] {
        let folded = fold(name);
        let mut alike = (columns.clone().enumerate())
            .filter(|(_, own)| !folded.is_empty() && fold(own) == folded);
        match (alike.next(), alike.next()) {
            (Some((place, _)), None) => return Ok(place),
            (Some((_, one)), Some((_, other))) => {
                return Err(format!(
                    "`{shown}` could be the column `{one}` or `{other}`"
                ));
            }
            (None, _) => {}
        }
    }
    let mut hint = did_you_mean(name, columns.clone());
    if hint.is_empty() {
        let all = quoted_list(&Vec::from_iter(columns.map(str::to_owned)));
        hint = format!(
            "; its columns are {all}; add this one to the table, or leave it out of the input, as \
             a flow's `fields` does"
        );
    }
    Err(format!("{table} has no column `{shown}`{hint}"))
}

/// The metadata of a put of records. Each entry lists columns, or is `*` for all.
#[derive(Clone, Default)]
pub(crate) struct Options {
    round: Option<String>,
    json: Option<String>,
}

/// What a put's [`Options`] say of one column.
#[derive(Clone, Copy, Default)]
pub(crate) struct Asked {
    rounds: bool,
    holds_documents: bool,
}

impl Options {
    pub(crate) fn of(request: &Request) -> Result<Self> {
        let mut options = Self::default();
        for (name, columns) in request.metadata() {
            match name.as_str() {
                "round" => options.round = Some(columns.clone()),
                "json" => options.json = Some(columns.clone()),
                _ => {
                    return Err(refused(
                        "a put of records takes no metadata but `round` and `json`",
                    ));
                }
            }
        }
        Ok(options)
    }

    /// For each of a table's columns.
    pub(crate) fn for_columns<'a>(
        &self,
        table: &impl Display,
        columns: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Vec<Asked>> {
        let named = |option: &str, list: &Option<String>| -> Result<Vec<usize>> {
            match list.as_deref() {
                None => Ok(Vec::new()),
                Some("*") => Ok((0..columns.clone().count()).collect()),
                Some(list) => (list.split(','))
                    .map(|name| find_column(table, columns.clone(), name.trim()))
                    .collect::<Result<_, _>>()
                    .map_err(|fault| refused(format!("`{option}`: {fault}"))),
            }
        };
        let mut asked = vec![Asked::default(); columns.clone().count()];
        for place in named("round", &self.round)? {
            asked[place].rounds = true;
        }
        for place in named("json", &self.json)? {
            asked[place].holds_documents = true;
        }
        Ok(asked)
    }
}

impl Asked {
    #[inline]
    pub(crate) fn reading(self, notation: Notation) -> Reading {
        Reading {
            notation: match notation {
                Notation::JsonInput if self.holds_documents => Notation::Literal,
                other => other,
            },
            rounds: self.rounds,
            is_argument: false,
        }
    }
}
