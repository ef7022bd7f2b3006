//! The `encoding` option.

use encoding_rs::{Decoder, UTF_8, UTF_16BE, UTF_16LE};

pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

/// UTF-16 without a byte order mark is often valid UTF-8.
pub(super) fn zero_bytes(spelling: super::Spelling) -> String {
    let encoding = spelling.of("encoding");
    format!("the text has zero bytes; if it is UTF-16, set {encoding} to utf-16le or utf-16be")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Encoding {
    charset: &'static encoding_rs::Encoding,
    /// Whether what is written begins with a byte order mark.
    marked: bool,
}

impl Encoding {
    pub(super) const UTF_8: Self = Self {
        charset: UTF_8,
        marked: false,
    };

    pub(super) fn named(label: &str) -> Result<Self, String> {
        if label.eq_ignore_ascii_case("utf-8-bom") {
            let (charset, marked) = (UTF_8, true);
            return Ok(Self { charset, marked });
        }
        let charset = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        let charset = charset.ok_or_else(|| {
            format!("must be a name such as utf-8, windows-1252, latin1 or utf-16le, not {label:?}")
        })?;
        let marked = charset == UTF_16LE || charset == UTF_16BE;
        Ok(Self { charset, marked })
    }

    /// A byte order mark overrules the option.
    pub(super) fn decoder(self) -> Decoder {
        self.charset.new_decoder()
    }

    pub(super) fn encode(self, mut text: String) -> Result<Vec<u8>, String> {
        if self.marked {
            text.insert(0, BYTE_ORDER_MARK);
        }
        // `encoding_rs` reads UTF-16, but does not write it.
        let units = text.encode_utf16();
        match self.charset {
            charset if charset == UTF_8 => Ok(text.into_bytes()),
            charset if charset == UTF_16LE => Ok(units.flat_map(u16::to_le_bytes).collect()),
            charset if charset == UTF_16BE => Ok(units.flat_map(u16::to_be_bytes).collect()),
            charset => match charset.encode(&text) {
                (bytes, _, false) => Ok(bytes.into_owned()),
                _ => Err(format!(
                    "a record has a character that {} lacks; set `encoding` to utf-8",
                    charset.name()
                )),
            },
        }
    }
}
