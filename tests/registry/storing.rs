//! The store, its key, secrets, and export and import.

use std::fs;

use tollgate::registry::{Definition, Registry, State};
use tollgate::sqlite::rusqlite::Connection;

use crate::place::*;
use crate::witness::Witness;

const MARKER: &str = "s3cret-marker";

#[tokio::test]
async fn what_is_stored_comes_back_and_no_secret_is_in_the_clear() {
    let (place, witness) = (Place::new(), Witness::default());
    let start = async || {
        place
            .builder()
            .adapter(witness.clone())
            .start()
            .await
            .unwrap()
    };
    let registry = start().await;
    let on = Definition::new("witness:a")
        .set("password", MARKER)
        .set("enabled", true);
    let off = Definition::new(&format!("witness://ann:{MARKER}@host/a?password={MARKER}"))
        .set("on_connect", ["a"]);
    assert!(!format!("{on:?}").contains(MARKER));
    registry.register("on", on).await.unwrap();
    registry.register("off", off).await.unwrap();
    let before = [shown(&registry, "on"), shown(&registry, "off")];
    assert_eq!(before[1]["url"], "witness://ann@host/a");
    assert!(!format!("{before:?} {}", registry.export().unwrap()).contains(MARKER));
    registry.shutdown(SECONDS).await.unwrap();
    for file in fs::read_dir(place.path("data")).unwrap() {
        assert!(
            !String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(MARKER)
        );
    }

    witness.take();
    let registry = start().await;
    tollgate_test_support::eventually("its start", async || shown(&registry, "on") == before[0])
        .await;
    assert_eq!(shown(&registry, "off"), before[1]);
    assert_eq!(witness.take()[1], format!("connect {MARKER}"));
    registry.shutdown(SECONDS).await.unwrap();

    // Without its adapter a resource is kept, says why it does not work, and can be put away.
    let registry = place.start().await;
    assert!(
        registry
            .get("off")
            .unwrap()
            .cause
            .unwrap()
            .contains("unknown type")
    );
    registry.disable("on").await.unwrap();
    registry.delete("off").await.unwrap();
}

#[tokio::test]
async fn a_store_opens_only_with_its_key_in_one_process_and_in_a_known_format() {
    let place = Place::new();
    let registry = place.start().await;
    add_word(&registry, "db", "blue").await;
    refused(
        place.builder().start().await,
        "another Tollgate has it open",
    );
    registry.shutdown(SECONDS).await.unwrap();
    refused(registry.disable("db").await, "shut down");

    let (key, kept) = (place.path("keys/key"), place.path("kept"));
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(&key).unwrap()) & 0o077,
        0
    );
    fs::rename(&key, &kept).unwrap();
    refused(place.builder().start().await, "keys/key");
    assert!(!key.exists());
    fs::write(&key, format!("tollgate-key-1:{}=", "A".repeat(43))).unwrap();
    refused(place.builder().start().await, "made with another");
    fs::rename(&kept, &key).unwrap();

    let store = Connection::open(place.path("data/registry.db")).unwrap();
    for (damage, words, repair) in [
        (
            "pragma user_version = 3",
            "version 3",
            "pragma user_version = 2",
        ),
        (
            "update resource set name = 'other'",
            "`other` is damaged",
            "update resource set name = 'db'",
        ),
    ] {
        store.execute_batch(damage).unwrap();
        refused(place.builder().start().await, words);
        store.execute_batch(repair).unwrap();
    }
    assert_eq!(place.start().await.list().len(), 1);
}

#[tokio::test]
async fn a_wrong_definition_names_its_fault_and_shows_no_secret() {
    let place = Place::new();
    let registry = place.start().await;
    let db = || Definition::new("sqlite::memory:");
    for (definition, words) in [
        (Definition::default(), "needs `url`"),
        (db().set("maxx", 1), "did you mean `max`?"),
        (db().set("max", "three"), "whole number"),
        (db().set("max", u64::MAX), "too large"),
        (db().set("min", 11), "`min`"),
        (db().set("budget", "none"), "no budget is named"),
        (db().set("enabled", "yes"), "true or false"),
        (db().set("shared_with", "ann"), "a list"),
        (db().set("password", 7), "must be text"),
        (db().set("on_connect", ["x".repeat(70_000)]), "64 KiB"),
        (
            db().set(&format!("postgres://a:{MARKER}@h"), 1),
            "unknown key",
        ),
        (
            Definition::new(&format!("sqlite://a:{MARKER}/x@h")),
            "ambiguous",
        ),
    ] {
        let error = refused(registry.register("db", definition).await, words);
        assert!(!format!("{error:?}").contains(MARKER), "{error}");
    }
    assert!(registry.list().is_empty());
}

#[tokio::test]
async fn a_password_follows_a_change_of_the_url_but_not_to_another_host() {
    let (place, witness) = (Place::new(), Witness::default());
    let registry = place.builder().adapter(witness).start().await.unwrap();
    let apart = Definition::new("witness://ann@one/a").set("password", MARKER);
    for definition in [
        apart,
        Definition::new(&format!("witness://ann:{MARKER}@one/a")),
    ] {
        registry.register("w", definition).await.unwrap();
        let has_password = || registry.get("w").unwrap().has_password;
        registry
            .change("w", Definition::new("witness://bob@one/b"))
            .await
            .unwrap();
        assert!(has_password());
        let fallback = Definition::default().set("fallbacks", ["witness://two"]);
        for moved in [
            Definition::new("witness://bob@two/b"),
            Definition::new("witness://bob@one:1/b"),
            fallback,
        ] {
            refused(registry.change("w", moved).await, "give `password` again");
        }
        registry
            .change("w", Definition::new("witness://bob:new@two/b"))
            .await
            .unwrap();
        assert!(has_password());
        registry
            .change("w", Definition::default().unset("password"))
            .await
            .unwrap();
        assert!(!has_password());
        registry
            .change("w", Definition::new("witness://three"))
            .await
            .unwrap();
        registry.delete("w").await.unwrap();
    }
}

#[tokio::test]
async fn an_export_is_imported_whole_or_not_at_all_and_is_a_settings_file() {
    let (here, there) = (Place::new(), Place::new());
    let source = here.start().await;
    let copy = Registry::builder(there.path("data"), here.path("keys/key"));
    let copy = copy.start().await.unwrap();
    add_word(&source, "eu.db", "blue").await;
    let other = Definition::new("sqlite:a.db")
        .set("on_connect", ["select \"'\n"])
        .set("shared_with", ["ann"]);
    let config = tollgate::config::Config::parse(&source.export().unwrap()).unwrap();
    assert!(config.resource_names().eq(["eu.db"]));
    source.register("other", other).await.unwrap();
    let export = source.export().unwrap();
    refused(tollgate::config::Config::parse(&export), "is sealed");
    let stranger = Place::new();
    refused(
        stranger.start().await.import(&export).await,
        "another registry's key",
    );

    for (tail, words) in [
        ("[resources.z]\nurl = 'sqlite:z'\nmax = 0", "z: "),
        ("[budgets.all]\nmax = 1", "belong in the settings file"),
        ("[resources.z", "line "),
    ] {
        refused(copy.import(&format!("{export}\n{tail}")).await, words);
    }
    for (text, words) in [
        ("version = 2", "version 2"),
        ("version = '1'", "without quotes"),
        ("```toml\nversion = 1", "code fence"),
        ("\n", "is empty"),
    ] {
        refused(copy.import(text).await, words);
    }
    assert!(copy.list().is_empty());

    let as_windows_saves_it = format!("\u{feff}{}", export.replace("]\n", "]\r\n"));
    assert_eq!(
        copy.import(&as_windows_saves_it).await.unwrap().added,
        ["eu.db", "other"]
    );
    assert_eq!(copy.import(&export).await.unwrap().skipped.len(), 2);
    assert_eq!(copy.export().unwrap(), export);
    tollgate_test_support::eventually("its start", async || copy.list()[0].state == State::Enabled)
        .await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn the_secrets_of_other_tools_urls_are_not_shown_and_outlive_a_change() {
    let place = Place::new();
    let registry = place.start().await;
    for url in [
        format!("host=one user=ann password='a {MARKER}' options='-c a.b={MARKER}'"),
        format!("jdbc:postgresql://one/a?user=ann&password={MARKER}"),
        format!("postgresql+psycopg://ann:{MARKER}@one/a"),
    ] {
        registry
            .register("db", Definition::new(&url))
            .await
            .unwrap();
        let shown = registry.get("db").unwrap().definition;
        let text = serde_json::to_string(&shown).unwrap();
        assert!(text.contains("ann") && !text.contains(MARKER), "{text}");
        registry.change("db", shown).await.unwrap();
        assert!(registry.get("db").unwrap().has_password);
        let moved = registry.change("db", Definition::new("host=two user=ann"));
        refused(moved.await, "give `password` again");
        registry.delete("db").await.unwrap();
    }
}
