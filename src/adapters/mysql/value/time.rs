//! Dates and times. MariaDB takes no offset, and MySQL no `Z`.

use super::Zone;

/// Hours may exceed a day, since `TIME` is also a duration.
pub(super) fn clock(hours: u64, minute: u8, second: u8, micros: u32) -> String {
    let clock = format!("{hours:02}:{minute:02}:{second:02}.{micros:06}");
    clock.trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn days_in(year: u16, month: u8) -> u8 {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 => 28 + u8::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    }
}

/// A server may hold `0000-00-00`, `2024-05-00` or `2024-02-31`.
pub(super) fn exists(year: u16, month: u8, day: u8) -> bool {
    (1..=days_in(year, month)).contains(&day)
}

/// A time with an offset becomes the session's. Any other text stays, for the server to judge.
pub(super) fn in_session(text: &str, zone: Zone) -> Result<String, String> {
    match (in_utc(text), zone) {
        (None, _) => Ok(text.to_owned()),
        (Some(utc), Zone::Utc) => Ok(utc),
        (Some(_), Zone::Other) => {
            Err("a time with an offset needs the session's time_zone to be +00:00".to_owned())
        }
    }
}

fn in_utc(text: &str) -> Option<String> {
    let (date, time) = text.split_once(['T', 't', ' '])?;
    let (clock, offset) = time.split_at(time.find(['Z', 'z', '+', '-'])?);
    let mut date = date.splitn(3, '-');
    let mut year: u16 = date.next()?.parse().ok().filter(|year| *year <= 9999)?;
    let (mut month, mut day): (u8, u8) = (date.next()?.parse().ok()?, date.next()?.parse().ok()?);
    let minutes = |hours: &str, minutes: &str| {
        let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
        (hours < 24 && minutes < 60).then(|| i32::from(hours) * 60 + i32::from(minutes))
    };
    let east = match offset.split_at(1) {
        ("Z" | "z", "") => 0,
        (sign @ ("+" | "-"), offset) => {
            let (hours, rest) = offset.split_at_checked(2)?;
            let rest = if rest.is_empty() { "0" } else { rest };
            minutes(hours, rest.trim_start_matches(':'))? * if sign == "-" { -1 } else { 1 }
        }
        _ => return None,
    };
    let mut clock = clock.trim().splitn(3, ':');
    let minutes = minutes(clock.next()?, clock.next()?)? - east;
    exists(year, month, day).then_some(())?;
    match minutes.div_euclid(24 * 60) {
        0 => {}
        1 if day < days_in(year, month) => day += 1,
        1 if month < 12 => (month, day) = (month + 1, 1),
        1 => (year, month, day) = (year + 1, 1, 1),
        _ if day > 1 => day -= 1,
        _ if month > 1 => (month, day) = (month - 1, days_in(year, month - 1)),
        _ => (year, month, day) = (year.checked_sub(1)?, 12, 31),
    }
    let (minutes, seconds) = (minutes.rem_euclid(24 * 60), clock.next().unwrap_or("00"));
    let (hour, minute) = (minutes / 60, minutes % 60);
    Some(format!(
        "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{seconds}"
    ))
}
