//! Numbers and dates as locales write them, read by the type of the column that they are bound for.

use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;

use crate::folder::{DB, Folder};
use crate::packing::{parts, zip};

fn assert_options_go_by_column(url: &str, time: &str) {
    let folder = Folder::new();
    let columns = format!("pos varchar(20), note text, net decimal(8,2), made {time}");
    (folder.run(&["put", url, &format!("create table item ({columns})")])).done();
    let rows = "1.200;03/04/2026;1.200;03/04/2026 14:05\n1,5;12/31/2026;1,5;\n";
    folder.write("a.csv", format!("POS;note;Net;made\n{rows}"));
    let flags = ["--decimal", ",", "--date-format", "DD/MM/YYYY"];
    let put = ["put", url, "item", "--from", "a.csv"];
    folder.run(&[&put[..], &flags].concat()).done();
    let stored = "select pos, note from item where net = 1.5 or (net = 1200 and made >= \
                  '2026-04-03' and made < '2026-04-04') order by net";
    let rows = "{\"pos\":\"1,5\",\"note\":\"12/31/2026\"}\n\
                {\"pos\":\"1.200\",\"note\":\"03/04/2026\"}\n";
    assert_eq!(folder.run(&["get", url, stored]).done(), rows);
}

#[test]
fn an_option_rewrites_no_cell_that_is_bound_for_text() {
    assert_options_go_by_column(DB, "datetime");
    assert_options_go_by_column(&PostgresServer::start().url(), "timestamp");
    assert_options_go_by_column(&MySqlServer::start().url(), "datetime");
}

#[test]
fn a_cell_that_reads_two_ways_is_read_as_the_first_rows_show() {
    let folder = Folder::with_table("pos text, n real, v real, day date");
    let stored = "select group_concat(coalesce(v, day), ' ') as s from item";
    for (file, values) in [
        ("pos;v\n1.200;1.200\n1.1;2,5", "1200.0 2.5"),
        ("pos;v\n1,5;1.200\nx;2.5", "1.2 2.5"),
        ("n;v\n0.5;1.200", "1.2"),
        ("n,v\n\"1,234.5\",\"1,200\"", "1200.0"),
        ("v\n1.200", "1.2"),
        ("n;v\n1;1.234,5\n1;1 234", "1234.5 1234.0"),
        ("v\n−1.5\n(2.5)\n3-\n１２．５", "-1.5 -2.5 -3.0 12.5"),
        ("day\n03/04/2026\n31/12/2026", "2026-04-03 2026-12-31"),
        ("day\n3/4/2026\n12/31/2026", "2026-03-04 2026-12-31"),
        ("day\n04.04.2026", "2026-04-04"),
    ] {
        folder.put("a.csv", file).done();
        let found = folder.run(&["get", DB, stored]).done();
        assert_eq!(found, format!("{{\"s\":\"{values}\"}}\n"), "{file}");
        folder.take_items();
    }
}

#[test]
fn a_cell_that_nothing_settles_is_refused_with_the_option_that_would() {
    let folder = Folder::with_table("pos text, n real, v real, day date");
    let late = |header: &str, first: &str, last: &str| {
        format!("{header}\n{}{last}", format!("{first}\n").repeat(30))
    };
    for (file, cause) in [
        (
            "pos;v\n1.1;1.200",
            "the point in `1.200` may set off thousands; set --decimal",
        ),
        ("pos;v\n1.1;+1.200", "set --decimal"),
        ("pos;v\n1.1;(1.200)", "set --decimal"),
        ("pos;v\n\"1.1\";\"1.200\"", "set --decimal"),
        ("\"pos\";\"v\"\n\"1.1\";\"1.200\"", "set --decimal"),
        ("n\tv\n1,5\t1.200", "set --decimal"),
        ("n;v\n0.5;1,200", "the comma in `1,200`"),
        ("n;v\n1;1.200\n1;1.5\n1;1,5", "set --decimal"),
        (
            &late("n\tv", "1\t1.200", "1\t1,5"),
            "line 32: column `v`: `1,5`",
        ),
        (&late("n;v", "1;1,5", "1;1.5"), "line 32: column `v`: `1.5`"),
        ("pos,day\n31/12/2026,03/04/2026", "set --date-format"),
        (
            &late("day", "31/12/2026", "12/31/2026"),
            "the other way round",
        ),
    ] {
        folder.put("a.csv", file).failed(1, cause);
    }
    assert_eq!(folder.items(), "");
}

#[test]
fn no_number_is_read_a_thousand_times_too_large_or_too_small() {
    let folder = Folder::with_table("n integer, v real");
    folder
        .put("a.csv", "n\n1.000\n12.000\n950")
        .failed(1, "may set off thousands");
    folder.write("a.csv", "v\n234.567\n1234.567");
    let put = ["put", DB, "item", "--from", "a.csv", "--decimal", ","];
    folder
        .run(&put)
        .failed(1, "`1234.567` has the decimal mark \".\"");
    folder.put("a.csv", "n\n12.000\n0.000\n3.0").done();
    let sum = folder
        .run(&["get", DB, "select sum(n) as n from item"])
        .done();
    assert_eq!(sum, "{\"n\":15}\n");
}

#[test]
fn a_code_fence_around_json_is_skipped() {
    let folder = Folder::with_table("n integer");
    folder.put("a.json", "```json\n[{\"n\":1}]\n```\n").done();
    folder.put("a.jsonl", "```\n{\"n\":2}\n```").done();
    assert_eq!(folder.items(), "{\"n\":1}\n{\"n\":2}\n");
}

#[test]
fn a_formula_s_zero_is_no_result_in_a_workbook_that_was_never_calculated() {
    let folder = Folder::with_table("n integer");
    let book = |settings: &str| {
        let mut parts = parts(&[("May", "n\n=1+1")]);
        for (_, xml) in &mut parts {
            *xml = (xml.replace("<v></v>", "<v>0</v>"))
                .replace("</workbook>", &format!("<calcPr {settings}/></workbook>"));
        }
        zip(&parts)
    };
    (folder.put("a.xlsx", book("fullCalcOnLoad=\"1\""))).failed(1, "has no saved result");
    folder.put("a.xlsx", book("")).done();
    assert_eq!(folder.items(), "{\"n\":0}\n");
}
