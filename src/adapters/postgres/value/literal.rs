//! The server's own spelling of the types that come as text or decimals.

use std::fmt::Write;
use std::net::IpAddr;

use super::{Fault, MALFORMED, Reader};
use crate::adapters::sql::convert::Short;

fn float(number: f64) -> String {
    Short::of_float(number).as_str().to_owned()
}

/// Groups of four digits, of which the first is worth 10,000 to the power of `weight`.
pub(super) fn numeric(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let (count, weight, sign, scale) = (raw.u16()?, raw.i16()?, raw.u16()?, raw.u16()?);
    let mut text = String::from(match sign {
        0x0000 => "",
        0x4000 => "-",
        0xC000 => return Ok("NaN".to_owned()),
        0xD000 => return Ok("Infinity".to_owned()),
        0xF000 => return Ok("-Infinity".to_owned()),
        _ => return Err(MALFORMED.into()),
    });
    let (groups, _) = raw.take(usize::from(count) * 2)?.as_chunks();
    let group = |power: i32| {
        let index = usize::try_from(i32::from(weight) - power).ok();
        let group = index.and_then(|index| groups.get(index));
        group.map_or(0, |group| u16::from_be_bytes(*group))
    };
    let highest = i32::from(weight).max(0);
    write!(text, "{}", group(highest))?;
    for power in (0..highest).rev() {
        match group(power) {
            // The server leaves out the zeros at the end, of which there may be 131,071.
            0 => text.push_str("0000"),
            digits => write!(text, "{digits:04}")?,
        }
    }
    if scale > 0 {
        text.push('.');
        let length = text.len() + usize::from(scale);
        for place in 1..=i32::from(scale.div_ceil(4)) {
            write!(text, "{:04}", group(-place))?;
        }
        text.truncate(length);
    }
    Ok(text)
}

pub(super) fn money(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let cents = raw.i64()?;
    let (sign, cents) = (if cents < 0 { "-" } else { "" }, cents.unsigned_abs());
    Ok(format!("{sign}{}.{:02}", cents / 100, cents % 100))
}

/// The type `"char"`.
pub(super) fn byte(raw: &mut Reader<'_>) -> Result<String, Fault> {
    Ok(match raw.u8()? {
        0 => String::new(),
        byte @ ..0x80 => char::from(byte).into(),
        byte => format!("\\{byte:03o}"),
    })
}

pub(super) fn hex(bytes: &[u8], separator: &str) -> String {
    let mut text = String::with_capacity(bytes.len() * (2 + separator.len()));
    for byte in bytes {
        let separator = if text.is_empty() { "" } else { separator };
        let _ = write!(text, "{separator}{byte:02x}");
    }
    text
}

pub(super) fn uuid(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let mut text = format!("{:032x}", u128::from_be_bytes(raw.array()?));
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    Ok(text)
}

pub(super) fn network(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let [_family, prefix, is_cidr, length] = raw.array()?;
    let (address, whole) = match length {
        4 => (IpAddr::from(raw.array::<4>()?), 32),
        _ => (IpAddr::from(raw.array::<16>()?), 128),
    };
    Ok(match is_cidr == 0 && prefix == whole {
        true => address.to_string(),
        false => format!("{address}/{prefix}"),
    })
}

pub(super) fn bits(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let (length, mut text) = (raw.u32()? as usize, String::new());
    for byte in raw.take(length.div_ceil(8))? {
        write!(text, "{byte:08b}")?;
    }
    text.truncate(length);
    Ok(text)
}

pub(super) fn snapshot(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let (count, lowest, highest) = (raw.u32()?, raw.u64()?, raw.u64()?);
    let running = raw.each(count, |raw| Ok(raw.u64()?.to_string()))?;
    Ok(format!("{lowest}:{highest}:{}", running.join(",")))
}

pub(super) fn point(raw: &mut Reader<'_>) -> Result<String, Fault> {
    Ok(format!("({},{})", float(raw.f64()?), float(raw.f64()?)))
}

pub(super) fn points(raw: &mut Reader<'_>, count: u32) -> Result<String, Fault> {
    Ok(raw.each(count, point)?.join(","))
}

pub(super) fn line(raw: &mut Reader<'_>) -> Result<String, Fault> {
    let factors = raw.each(3, |raw| raw.f64().map(float))?;
    Ok(format!("{{{}}}", factors.join(",")))
}

pub(super) fn path(closed: bool, raw: &mut Reader<'_>) -> Result<String, Fault> {
    let points = raw.counted(point)?.join(",");
    Ok(match closed {
        true => format!("({points})"),
        false => format!("[{points}]"),
    })
}

pub(super) fn circle(raw: &mut Reader<'_>) -> Result<String, Fault> {
    Ok(format!("<{},{}>", point(raw)?, float(raw.f64()?)))
}
