//! The session's time zone, in which the server gives and takes a `TIMESTAMP`.
//!
//! It is pinned to the offset that the server's own zone has at present. So `NOW()` and a column's
//! default are what other clients get, and every `TIMESTAMP` converts exactly, even in the hour
//! that a zone with summer time has twice.

use std::time::{Duration, Instant};

use mysql_async::Row;

use super::Connection;
use super::name::Literal;
use super::value::text;
use crate::Result;
use crate::adapters::sql::convert::Fault;
use crate::adapters::sql::convert::time::{self, Time};

/// Gives the zone's name, its offset in minutes and whether that changes during the year.
pub(super) const PIN: &str = include_str!("pin_zone.sql");

/// MariaDB takes no offset beyond this, so [`PIN`] then chooses UTC.
const MOST_MINUTES: i32 = 13 * 60;

/// How long the offset of a zone with summer time is taken to hold.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Zone {
    /// In seconds east of Greenwich.
    Fixed(i32),
    /// The present offset of a zone that has another for part of the year.
    Seasonal(i32),
    /// One that the user has set. Only the server knows its offsets.
    Other,
}

impl Zone {
    pub(super) fn offset(self) -> Option<i32> {
        match self {
            Self::Fixed(offset) | Self::Seasonal(offset) => Some(offset),
            Self::Other => None,
        }
    }

    /// The time as the session is to be told it.
    pub(super) fn local(self, time: Time) -> Result<Time, Fault> {
        match (self, time.offset) {
            (Self::Seasonal(_), None) => {
                Err("the server's zone has summer time, so give this time \
                its offset, or set `time_zone` in `on_connect`"
                    .into())
            }
            (Self::Other, Some(_)) => Err(
                "a time with an offset needs the session's time_zone to be +00:00, or left alone"
                    .into(),
            ),
            _ => Ok(time.at_offset(self.offset().unwrap_or(0))),
        }
    }
}

pub(super) struct Pinned {
    /// The zone that the session came with.
    name: String,
    zone: Zone,
    at: Instant,
}

impl Pinned {
    pub(super) fn may_be_outdated(&self) -> bool {
        matches!(self.zone, Zone::Seasonal(_)) && self.at.elapsed() > TRUSTED_FOR
    }
}

impl Connection {
    /// Takes the answer to [`PIN`].
    pub(super) fn note_pin(&mut self, row: Option<&Row>) -> Zone {
        let [name, minutes, changes] =
            [0, 1, 2].map(|at| row.map(|row| text(row, at)).unwrap_or_default());
        let zone = match minutes.parse::<i32>() {
            Ok(minutes) if minutes > MOST_MINUTES => Zone::Seasonal(0),
            Ok(minutes) if changes == "1" => Zone::Seasonal(minutes * 60),
            Ok(minutes) => Zone::Fixed(minutes * 60),
            Err(_) => Zone::Other,
        };
        let at = Instant::now();
        self.pinned = Some(Pinned { name, zone, at });
        *self.zone.insert(zone)
    }

    pub(super) async fn pin_again(&mut self) -> Result<Zone> {
        let name = self.pinned.as_ref().map_or("SYSTEM", |pinned| &pinned.name);
        let sql = format!("SET time_zone = {}; {PIN}", Literal(name));
        let sets = self.sets(&sql).await?;
        Ok(self.note_pin(sets.iter().flatten().next()))
    }

    /// Takes `@@time_zone` after the session's settings may have changed.
    pub(super) fn note_zone(&mut self, name: &str) -> Zone {
        let offset = time::offset(name);
        self.pinned.take_if(|pinned| pinned.zone.offset() != offset);
        *self.zone.insert(match &self.pinned {
            Some(pinned) => pinned.zone,
            None if offset == Some(0) => Zone::Fixed(0),
            None => Zone::Other,
        })
    }
}
