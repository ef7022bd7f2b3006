use crate::folder::{DB, Folder};
use crate::packing::{gzip, workbook, zip};

const ROWS: &str = "{\"id\":1}\n{\"id\":2}\n";

#[test]
fn a_compressed_file_gives_the_rows_of_the_plain_one() {
    let (folder, csv) = (Folder::with_table("id integer"), "id\n1\n2\n");
    for (name, file) in [
        ("a.csv.gz", gzip(csv)),
        ("a.CSV.GZ", [gzip("id\n1"), gzip("\n2\n")].concat()),
        ("a.csv", gzip(csv)),
        ("a.jsonl.gz", gzip(ROWS)),
        ("a.zip", zip(&[("a.csv", csv), ("__MACOSX/._a.csv", "x")])),
        ("a.zip", zip(&[("out/a.jsonl", ROWS)])),
    ] {
        folder.put(name, file).done();
        assert_eq!(folder.take_items(), ROWS, "{name}");
    }
    (folder.feed(&["put", DB, "item", "--from", "-"], gzip(ROWS))).done();
    assert_eq!(folder.items(), ROWS);
}

#[test]
fn a_file_that_cannot_be_unpacked_names_the_cause() {
    let (folder, whole) = (Folder::with_table("id integer"), gzip("id\n1\n2\n"));
    let mut bad_checksum = whole.clone();
    bad_checksum[whole.len() - 8] ^= 1;
    for (file, cause) in [
        (
            whole[..whole.len() - 4].to_vec(),
            "a.csv: it cannot be unpacked",
        ),
        (bad_checksum, "a.csv: it cannot be unpacked"),
        (
            gzip(vec![b'\n'; 1 << 20]).repeat(65),
            "over 64 MiB and over 250 times",
        ),
        (gzip("id\n1\nx\n"), "a.csv, line 3, column `id`"),
        (
            zip(&[("a.csv", "id\n1"), ("b.csv", "id\n2")]),
            "an archive of 2 files",
        ),
        (b"\x28\xb5\x2f\xfd\0".to_vec(), "compressed with zstd"),
        (b"\xd0\xcf\x11\xe0\0".to_vec(), "save it as .xlsx"),
        (
            workbook(&[("A", "id\n1\n=A2+1")]),
            "line 3: the formula in column 1",
        ),
        (
            workbook(&[("A", "id\n1\n2|x")]),
            "line 3: column 2 has a value",
        ),
        (
            workbook(&[("A", "id\n1\n\n'1.200")]),
            "line 4: column `id`: the point",
        ),
    ] {
        folder.put("a.csv", file).failed(1, cause);
    }
    assert_eq!(folder.items(), "");
}

#[test]
fn a_workbook_s_cells_arrive_as_they_are_shown() {
    let folder = Folder::with_table("id integer, shown text");
    let cells = [
        ("46085@1", "2026-03-04"),
        ("46085@2", "2026-03-04T00:00:00"),
        ("46085.520833333336@2", "2026-03-04T12:30:00"),
        ("0.75@3", "18:00:00"),
        ("1.5@4", "36:00:00"),
        ("123@5", "00123"),
        ("46085", "46085"),
        ("0.30000000000000004", "0.3"),
        ("1.234", "1.234"),
        ("9007199254740991", "9007199254740991"),
        ("TRUE", "true"),
        ("'007", "007"),
        ("'1,5", "1,5"),
        ("''=1", "'=1"),
    ];
    let rows = String::from_iter(cells.map(|(cell, _)| format!("|1|{cell}\n")));
    let sheet = format!("Stock in May\n\n|ID|Shown\n{rows}");
    folder.write("a.xlsx", workbook(&[("Empty", ""), ("May", &sheet)]));
    (folder.run(&["put", DB, "item", "--from", "a.xlsx", "--decimal", ","])).done();
    let shown = cells.map(|(_, shown)| format!("{{\"id\":1,\"shown\":\"{shown}\"}}\n"));
    assert_eq!(folder.items(), shown.concat());
}

#[test]
fn of_several_sheets_one_must_be_named() {
    let folder = Folder::with_table("id integer");
    let file = workbook(&[("May", "id\n7"), ("June", "id\n1\n2")]);
    let advice = r#"set --sheet to one of ["May", "June"]"#;
    folder.put("a.xlsx", file).failed(1, advice);
    let put = |sheet| folder.run(&["put", DB, "item", "--from", "a.xlsx", "--sheet", sheet]);
    put("July").failed(1, advice);
    put("june").done();
    assert_eq!(folder.items(), ROWS);
}

#[test]
fn a_workbook_s_text_is_read_as_the_first_rows_show() {
    let folder = Folder::with_table("day date");
    let file = workbook(&[("May", "day\n03/04/2026\n31/12/2026")]);
    folder.put("a.xlsx", file).done();
    let rows = "{\"day\":\"2026-04-03\"}\n{\"day\":\"2026-12-31\"}\n";
    assert_eq!(folder.items(), rows);
}
