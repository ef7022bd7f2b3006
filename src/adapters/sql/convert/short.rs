//! The spelling of a number or a time, on the stack.

use std::fmt::{self, Write};

/// It has room for any integer, float or time.
#[derive(Clone, Copy)]
pub(crate) struct Short {
    bytes: [u8; 56],
    length: usize,
}

impl Short {
    pub(super) const EMPTY: Self = Self {
        bytes: [0; 56],
        length: 0,
    };

    pub(crate) fn of_integer(number: i128) -> Self {
        let mut short = Self::EMPTY;
        match u64::try_from(number.unsigned_abs()) {
            Ok(size) => {
                short.push(if number < 0 { "-" } else { "" });
                short.push_digits(size, 1);
            }
            Err(_) => _ = write!(short, "{number}"),
        }
        short
    }

    /// The shortest digits that give the float back. Where it could be an integer of any column
    /// type, there is no exponent.
    pub(crate) fn of_float(number: f64) -> Self {
        let mut short = Self::EMPTY;
        let _ = match number.abs() {
            f64::INFINITY if number < 0.0 => short.write_str("-Infinity"),
            f64::INFINITY => short.write_str("Infinity"),
            0.0 | 1e-4..1e19 => write!(short, "{number}"),
            _ => write!(short, "{number:e}"),
        };
        short
    }

    pub(super) fn push(&mut self, text: &str) {
        let _ = self.write_str(text);
    }

    /// With zeros in front, up to `width`. It is several times as fast as `write!`.
    pub(super) fn push_digits(&mut self, mut number: u64, width: usize) {
        let count = (number.checked_ilog10().unwrap_or(0) as usize + 1).max(width);
        if let Some(room) = self.bytes.get_mut(self.length..self.length + count) {
            for byte in room.iter_mut().rev() {
                (*byte, number) = (b'0' + (number % 10) as u8, number / 10);
            }
            self.length += count;
        }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }
}

impl Write for Short {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.length..self.length + text.len());
        room.ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.length += text.len();
        Ok(())
    }
}
