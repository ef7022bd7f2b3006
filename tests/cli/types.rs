use serde_json::{Value, json};

use crate::folder::Folder;

#[test]
fn every_type_is_described_and_named_in_the_help_of_get_and_put() {
    let folder = Folder::new();
    let helps = ["get", "put"].map(|command| folder.run(&[command, "--help"]).done());
    let listed = folder.run(&["types"]).done();
    assert_eq!(listed.lines().count(), 11);
    for line in listed.lines() {
        let described: Value = serde_json::from_str(line).unwrap();
        let name = described["name"].as_str().unwrap();
        assert!(helps.iter().all(|help| help.contains(name)), "{name}");
        assert_eq!(folder.run(&["types", name]).done().trim_end(), line);
    }
}

#[test]
fn each_type_states_what_it_holds() {
    let listed = Folder::new().run(&["types"]).done();
    let models = listed.lines().map(|line| {
        let described: Value = serde_json::from_str(line).unwrap();
        ["name", "model"]
            .map(|key| described[key].as_str().unwrap().to_owned())
            .join(":")
    });
    assert_eq!(
        Vec::from_iter(models).join(" "),
        "amqp:messages file:files ftp:files http:service mysql:tables postgres:tables redis:keys \
         sftp:files smtp:service sqlite:tables tcp:service"
    );
}

#[test]
fn a_type_is_found_by_any_of_its_schemes_and_states_its_parameters() {
    let folder = Folder::new();
    let printed = folder.run(&["types", "PostgreSQL"]).done();
    let postgres: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(
        postgres["operations"],
        json!(["lease", "get", "put", "catalog"])
    );
    let password = &postgres["parameters"][1];
    assert_eq!(
        [&password["name"], &password["secret"]],
        [&json!("password"), &json!(true)]
    );
    folder
        .run(&["types", "oracle"])
        .failed(2, "no such type; the types are ");
}
