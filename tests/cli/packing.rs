//! Makes compressed files and workbooks.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const MAIN: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const LINKS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

/// The number formats of the styles 0 to 5: general, a date, with a time, a time, hours, five digits.
const STYLES: &str = r#"<numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts><cellXfs>
    <xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="22"/><xf numFmtId="21"/><xf numFmtId="46"/>
    <xf numFmtId="164"/></cellXfs>"#;

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(bytes.as_ref()).unwrap();
    packed.finish().unwrap()
}

pub fn zip(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        (archive.start_file(name.as_ref(), SimpleFileOptions::default())).unwrap();
        archive.write_all(bytes.as_ref()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Each sheet is a name, and lines of cells between bars. A cell is a number, `number@style`,
/// `TRUE`, `=formula`, or text, which may follow an apostrophe.
pub fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    zip(&parts(sheets))
}

/// The files of that workbook, by their names.
pub fn parts(sheets: &[(&str, &str)]) -> Vec<(String, String)> {
    let link = |id: &str, kind: &str, target: &str| {
        format!(r#"<Relationship Id="{id}" Type="{LINKS}/{kind}" Target="{target}"/>"#)
    };
    let (mut files, mut names, mut links) = (Vec::new(), String::new(), String::new());
    for (id, (name, rows)) in (1..).zip(sheets) {
        let path = format!("worksheets/sheet{id}.xml");
        names += &format!(r#"<sheet name="{name}" sheetId="{id}" r:id="r{id}"/>"#);
        links += &link(&format!("r{id}"), "worksheet", &path);
        let row = |row: &str| format!("<row>{}</row>", String::from_iter(row.split('|').map(cell)));
        let rows = String::from_iter(rows.lines().map(row));
        let xml = format!(r#"<worksheet xmlns="{MAIN}"><sheetData>{rows}</sheetData></worksheet>"#);
        files.push((format!("xl/{path}"), xml));
    }
    let root = link("r1", "officeDocument", "xl/workbook.xml");
    let book = format!(r#"xmlns="{MAIN}" xmlns:r="{LINKS}"><sheets>{names}</sheets>"#);
    let parts = [
        (
            "_rels/.rels",
            format!("<Relationships>{root}</Relationships>"),
        ),
        (
            "xl/_rels/workbook.xml.rels",
            format!("<Relationships>{links}</Relationships>"),
        ),
        ("xl/workbook.xml", format!("<workbook {book}</workbook>")),
        (
            "xl/styles.xml",
            format!("<styleSheet>{STYLES}</styleSheet>"),
        ),
    ];
    files.extend(parts.map(|(name, xml)| (name.to_owned(), xml)));
    files
}

fn cell(text: &str) -> String {
    let (number, style) = text.split_once('@').unwrap_or((text, "0"));
    match text {
        "" => "<c/>".to_owned(),
        "TRUE" => r#"<c t="b"><v>1</v></c>"#.to_owned(),
        _ if text.starts_with('=') => format!("<c><f>{}</f><v></v></c>", &text[1..]),
        _ if number.parse::<f64>().is_ok() => format!(r#"<c s="{style}"><v>{number}</v></c>"#),
        _ => {
            let text = text.strip_prefix('\'').unwrap_or(text);
            format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#)
        }
    }
}
