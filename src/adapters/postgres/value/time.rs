//! Dates and times as RFC 3339 writes them. What it cannot write, the server reads back too: the
//! infinities, years past 9999, and years before 1 with ` BC` at the end.
//!
//! The server's years reach 5,874,897, which is beyond what the calendar crates hold.

const SECOND: u64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND as i64;

/// The date `days` after 2000-01-01, and its era's suffix.
fn civil(days: i64) -> (String, &'static str) {
    // Counted from 2000-03-01, every leap day is the last day of its cycle of 4, 100 or 400 years.
    let days = days - 60;
    let (cycles, days) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let centuries = (days / 36_524).min(3);
    let days = days - centuries * 36_524;
    let (leaps, days) = (days / 1461, days % 1461);
    let years = (days / 365).min(3);
    let days = days - years * 365;
    // From March on, every five months have 153 days.
    let months = (5 * days + 2) / 153;
    let (month, day) = ((months + 2) % 12 + 1, days - (153 * months + 2) / 5 + 1);
    let year = 2000 + 400 * cycles + 100 * centuries + 4 * leaps + years + i64::from(month < 3);
    let (year, era) = if year > 0 {
        (year, "")
    } else {
        (1 - year, " BC")
    };
    (format!("{year:04}-{month:02}-{day:02}"), era)
}

pub(super) fn date(days: i32) -> String {
    match days {
        i32::MAX => "infinity".to_owned(),
        i32::MIN => "-infinity".to_owned(),
        _ => {
            let (date, era) = civil(days.into());
            date + era
        }
    }
}

pub(super) fn timestamp(micros: i64, zone: &str) -> String {
    match micros {
        i64::MAX => "infinity".to_owned(),
        i64::MIN => "-infinity".to_owned(),
        _ => {
            let (date, era) = civil(micros.div_euclid(DAY));
            format!(
                "{date}T{}{zone}{era}",
                time(micros.rem_euclid(DAY).unsigned_abs())
            )
        }
    }
}

pub(super) fn time(micros: u64) -> String {
    let seconds = micros / SECOND;
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("{hours:02}:{minutes:02}:{seconds:02}{}", fraction(micros))
}

fn fraction(micros: u64) -> String {
    let digits = format!(".{:06}", micros % SECOND);
    digits
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}

/// The offset of a zone that lies this many seconds west of Greenwich.
pub(super) fn zone(west: i32) -> String {
    let offset = time(u64::from(west.unsigned_abs()) * SECOND);
    let sign = if west > 0 { '-' } else { '+' };
    format!("{sign}{}", offset.strip_suffix(":00").unwrap_or(&offset))
}

/// An ISO 8601 duration. Its three parts do not convert into each other, so each has its own sign.
pub(super) fn interval(months: i32, days: i32, micros: i64, can_be_infinite: bool) -> String {
    match (months, days, micros) {
        (i32::MAX, i32::MAX, i64::MAX) if can_be_infinite => return "infinity".to_owned(),
        (i32::MIN, i32::MIN, i64::MIN) if can_be_infinite => return "-infinity".to_owned(),
        (0, 0, 0) => return "PT0S".to_owned(),
        _ => {}
    }
    let part = |count: i64, unit| match count {
        0 => String::new(),
        _ => format!("{count}{unit}"),
    };
    let (months, minute) = (i64::from(months), 60 * SECOND as i64);
    let mut text = [
        "P".to_owned(),
        part(months / 12, 'Y'),
        part(months % 12, 'M'),
        part(days.into(), 'D'),
    ]
    .concat();
    if micros != 0 {
        let (minutes, rest) = (micros / minute, (micros % minute).unsigned_abs());
        text += &format!("T{}{}", part(minutes / 60, 'H'), part(minutes % 60, 'M'));
        if rest != 0 {
            let sign = if micros < 0 { "-" } else { "" };
            text += &format!("{sign}{}{}S", rest / SECOND, fraction(rest));
        }
    }
    text
}
