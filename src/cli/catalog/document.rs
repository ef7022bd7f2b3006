//! Records of text as one JSON or XML document.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::Record;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// An array of objects
    Json,
    /// An <item> for each, with an element for each field
    Xml,
}

impl Format {
    /// Writes these fields of each row. `root` names the outermost element of XML.
    pub(super) fn write(
        self,
        mut out: impl Write,
        root: &str,
        fields: &[&str],
        rows: &[Record],
    ) -> io::Result<()> {
        let cut = |row: &Record| -> Record {
            let kept = row.iter().filter(|(name, _)| fields.contains(name));
            kept.map(|(name, value)| (name, value.clone())).collect()
        };
        let rows: Vec<_> = rows.iter().map(cut).collect();
        match self {
            Self::Json => serde_json::to_writer_pretty(&mut out, &rows)?,
            Self::Xml => xml(&mut out, root, &rows)?,
        }
        out.write_all(b"\n")
    }
}

fn xml(out: impl Write, root: &str, rows: &[Record]) -> io::Result<()> {
    let mut writer = Writer::new_with_indent(out, ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let items = |writer: &mut Writer<_>| rows.iter().try_for_each(|row| item(writer, row));
    writer.create_element(root).write_inner_content(items)?;
    Ok(())
}

fn item(writer: &mut Writer<impl Write>, row: &Record) -> io::Result<()> {
    writer
        .create_element("item")
        .write_inner_content(|writer| {
            for (name, value) in row.iter() {
                let Some(text) = value.as_str() else { continue };
                let element = writer.create_element(name);
                match text.chars().all(fits_xml) {
                    true => element.write_text_content(BytesText::new(text))?,
                    false => (element.with_attribute(("encoding", "base64")))
                        .write_text_content(BytesText::new(&BASE64_STANDARD.encode(text)))?,
                };
            }
            Ok(())
        })?;
    Ok(())
}

/// XML 1.0 has no way to write any other character, not even as a reference.
fn fits_xml(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}
