use crate::folder::Folder;

const TABLE: &str = "id integer, name text, note text";

#[test]
fn a_file_as_people_save_it_gives_the_rows_of_a_clean_one() {
    let rows = "{\"id\":1,\"name\":\"Größe\",\"note\":\"a, \\\"b\\\"\"}\n\
                {\"id\":2,\"name\":\"nut\",\"note\":null}\n";
    let clean = "id,name,note\n1,Größe,\"a, \"\"b\"\"\"\n2,nut,\n";
    let separated = |by: &str| {
        clean
            .replace(", ", "\0")
            .replace(',', by)
            .replace('\0', ", ")
    };
    let folder = Folder::with_table(TABLE);
    for file in [
        clean.to_owned(),
        clean.trim_end().to_owned(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",,\n"),
        clean.replace('\n', "\n\n  \n,,\n"),
        clean.replace("id,name", "ID,Name"),
        format!("\u{feff}{clean}"),
        format!("\n,,\n{clean}"),
        format!("Parts\n\n{clean}"),
        format!("Parts,,\nMay,,\n{clean}"),
        format!("sep=:\r\n{}", separated(":")),
        separated(";"),
        separated("\t"),
        separated("|"),
        separated(" , ").replace('\n', " \n"),
        "note,,name,id\n\"a, \"\"b\"\"\",,Größe,1\n,,nut,2".to_owned(),
        "\"id\",\"name\",\"note\"\n\"1\",\"Größe\",\"a, \"\"b\"\"\"\n\"2\",\"nut\",\"\"".to_owned(),
    ] {
        folder.put("items.csv", &file).done();
        assert_eq!(folder.take_items(), rows, "{file:?}");
    }
}

#[test]
fn quotes_keep_spaces_and_line_breaks_and_tell_empty_text_from_null() {
    let folder = Folder::with_table(TABLE);
    let file = "id,name,note\n1,\" a\r\n\nb \",\"\"\n,5\" nail,007";
    folder.put("items.csv", file).done();
    let rows = "{\"id\":1,\"name\":\" a\\r\\n\\nb \",\"note\":\"\"}\n\
                {\"id\":null,\"name\":\"5\\\" nail\",\"note\":\"007\"}\n";
    assert_eq!(folder.items(), rows);
}

#[test]
fn random_cells_survive_across_many_reads() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut cell = |longest| {
        let letters = ['a', 'é', '字', '"', ',', ';', ' ', '\t', '\r', '\n'];
        let length = random.usize(..longest);
        let text = (0..length).map(|_| letters[random.usize(..letters.len())]);
        text.collect::<String>()
    };
    let (mut file, mut rows) = (String::from("id,name,note\r\n"), String::new());
    for id in 0..3000 {
        let cells = [cell(8), cell(if id % 100 == 0 { 20_000 } else { 40 })];
        let [name, note] = cells.each_ref().map(|cell| cell.replace('"', "\"\""));
        file += &format!("{id},\"{name}\",\"{note}\"\r\n");
        let [name, note] = cells.map(serde_json::Value::String);
        rows += &format!("{{\"id\":{id},\"name\":{name},\"note\":{note}}}\n");
    }
    let folder = Folder::with_table(TABLE);
    folder.put("items.csv", file).done();
    assert!(folder.items() == rows);
}

#[test]
fn a_file_that_cannot_be_read_one_way_names_the_line_and_the_cause() {
    let folder = Folder::with_table(TABLE);
    let wide = format!("id\n1{}", ",".repeat(40_000));
    for (file, cause) in [
        (&b""[..], "line 1: the input is empty"),
        (
            b"id,name\n1,a\n2,\"b\n3,c\n",
            "line 3: a quote is left open",
        ),
        (b"id,name\n1,\"a\"\"", "line 2: a quote is left open"),
        (b"id,name\n1,\"a\"b\"\n", "line 2: a quote is left open, or"),
        (b"id,name\r1,a\r2\r", "line 3: the row ends after column 1"),
        (b"id,name\n1,a\n2,b,c\n", "line 3: column 3 has a value"),
        (
            b"id,name\r\n1,a\r\n2,\xe9\r\n",
            "line 3: the text is not UTF-8; set --encoding",
        ),
        (b"id,name\n1,\"a\nb\"\n\nx,c\n", "line 5, column `id`"),
        (b"Parts\nMay\nid,name\n1,a\n", "set --header to 3"),
        (b"Parts\nid;name\n1;a\n", "set --header to 2"),
        (b"id,name,id\n1,a,2\n", "line 1: two columns are named `id`"),
        (b"id;name,note\n", "line 1: both ',' and ';' could separate"),
        (b"```csv\nid\n1\n```\n", "line 1: a code fence"),
        (wide.as_bytes(), "line 2: the row has more than 32768 cells"),
    ] {
        folder.put("items.csv", file).failed(1, cause);
    }
    assert_eq!(folder.items(), "");
}
