//! The bytes of an input, with the line they are on and a limit on each record.

use std::io::{self, Read};

use tollgate::Item;

use super::feed::Outbox;

const LARGEST_RECORD_MIB: usize = 64;
const ONE_READ: usize = 64 * 1024;

pub(super) const NOT_UTF8: &str = "the text is not UTF-8; save the file as UTF-8";

/// What is wrong with the input, and on which line.
pub(super) struct Fault {
    pub(super) line: u64,
    pub(super) cause: String,
}

pub(super) struct Scanner<'a> {
    /// `None` after the end: a terminal would wait for more if it were asked again.
    reader: Option<Box<dyn Read + Send>>,
    outbox: &'a mut Outbox,
    buffer: Vec<u8>,
    /// How much of `buffer` has been taken.
    at: usize,
    /// The line of the next byte. A line ends with LF, CR or both.
    line: u64,
    after_cr: bool,
    record_line: u64,
    record_size: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(reader: Box<dyn Read + Send>, outbox: &'a mut Outbox) -> Self {
        Self {
            reader: Some(reader),
            outbox,
            buffer: Vec::new(),
            at: 0,
            line: 1,
            after_cr: false,
            record_line: 1,
            record_size: 0,
        }
    }

    /// The next bytes, without taking them. None are left only at the end.
    pub(super) fn peek(&mut self) -> Result<&[u8], Fault> {
        if self.rest().is_empty() {
            self.read_more()?;
        }
        Ok(self.rest())
    }

    /// The rest of the line less its end, without taking it.
    pub(super) fn peek_line(&mut self) -> Result<&str, Fault> {
        let mut length = 0;
        loop {
            let unseen = &self.rest()[length..];
            let end = unseen.iter().position(|&byte| is_line_end(byte));
            length += end.unwrap_or(unseen.len());
            self.check_size(length)?;
            if end.is_some() || !self.read_more()? {
                return str::from_utf8(&self.rest()[..length]).map_err(|_| self.fault(NOT_UTF8));
            }
        }
    }

    /// Takes bytes that have been peeked at, as part of the record.
    pub(super) fn take(&mut self, count: usize) -> Result<(), Fault> {
        self.advance(count);
        self.record_size += count;
        self.check_size(self.record_size)
    }

    /// Passes over bytes that belong to no value, and gives the one that follows them.
    pub(super) fn skip(&mut self, idle: impl Fn(u8) -> bool) -> Result<Option<u8>, Fault> {
        while let Some(&byte) = self.peek()?.first() {
            if !idle(byte) {
                return Ok(Some(byte));
            }
            self.advance(1);
        }
        Ok(None)
    }

    pub(super) fn skip_byte_order_mark(&mut self) -> Result<(), Fault> {
        let mark = "\u{feff}".as_bytes();
        if self.peek()?.starts_with(mark) {
            self.advance(mark.len());
        }
        Ok(())
    }

    /// The next byte is the first of a record.
    pub(super) fn begin_record(&mut self) {
        (self.record_line, self.record_size) = (self.line, 0);
    }

    pub(super) fn emit(&mut self, item: impl Into<Item>) {
        self.outbox.push(item.into(), self.record_line);
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn record_line(&self) -> u64 {
        self.record_line
    }

    /// A fault of the record that is being read.
    pub(super) fn fault(&self, cause: impl Into<String>) -> Fault {
        let (line, cause) = (self.record_line, cause.into());
        Fault { line, cause }
    }

    fn rest(&self) -> &[u8] {
        &self.buffer[self.at..]
    }

    fn advance(&mut self, count: usize) {
        for &byte in &self.buffer[self.at..][..count] {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_cr));
            self.after_cr = byte == b'\r';
        }
        self.at += count;
    }

    fn check_size(&self, size: usize) -> Result<(), Fault> {
        match size > LARGEST_RECORD_MIB << 20 {
            true => Err(self.fault(format!(
                "the record is larger than {LARGEST_RECORD_MIB} MiB"
            ))),
            false => Ok(()),
        }
    }

    /// `false` at the end. Finished records go out first, because the read may block.
    fn read_more(&mut self) -> Result<bool, Fault> {
        if !self.outbox.flush() {
            return Err(self.fault("the put has ended"));
        }
        let Some(reader) = &mut self.reader else {
            return Ok(false);
        };
        self.buffer.drain(..std::mem::take(&mut self.at));
        let kept = self.buffer.len();
        self.buffer.resize(kept + ONE_READ, 0);
        let outcome = loop {
            match reader.read(&mut self.buffer[kept..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => break outcome,
            }
        };
        self.buffer.truncate(kept + outcome.as_ref().unwrap_or(&0));
        let count = outcome.map_err(|error| self.fault(format!("cannot read: {error}")))?;
        if count == 0 {
            self.reader = None;
        }
        Ok(count > 0)
    }
}

pub(super) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
