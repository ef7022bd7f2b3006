//! Filling a template changes nothing but its fields.

use super::template::Template;
use crate::Record;
use crate::flow::Parcel;
use crate::flow::id::Id;

pub(crate) fn template(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let template = Template::parse(&text);
    let as_written = |name: &str| (name.to_owned(), format!("{{{name}}}"));
    let record: Record = template.fields().map(as_written).collect();
    let filled = template
        .text(&Parcel::new(record), Id::default())
        .expect("each field is there");
    // Doubled braces become single ones.
    if !text.contains("{{") {
        assert_eq!(filled, text);
    }
}
