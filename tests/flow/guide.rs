//! The guide's commands, as they are written.

use std::path::Path;

use crate::folder::{Folder, Ran, TOLLGATE};

#[test]
fn the_guide_goes_from_an_empty_folder_to_a_running_flow() {
    let blocks = |language: &'static str| {
        let fenced = include_str!("../../docs/guides/first-flow.md").split("```");
        fenced.filter_map(move |block| block.strip_prefix(language))
    };
    let folder = Folder::new();
    let binaries = Path::new(TOLLGATE).parent().unwrap().display();
    let path = format!("{binaries}:{}", std::env::var("PATH").unwrap());
    let script: String = blocks("sh\n").collect();
    let printed = Ran::of(
        folder
            .program("sh")
            .env("PATH", path)
            .args(["-ec", &script]),
    )
    .done();
    assert_eq!(
        blocks("text\n")
            .filter(|shown| printed.contains(shown))
            .count(),
        2,
        "{printed}"
    );
    assert!(
        printed.contains(r#""origin":"inbox/may.csv, line 3""#),
        "{printed}"
    );
    assert!(
        folder
            .items()
            .contains(r#"{"id":2,"name":"nut","price":0.1}"#)
    );
    assert!(folder.read("inbox/done/may.csv").starts_with("id,"));
}
