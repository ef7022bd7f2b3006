//! The resources of the settings file.

use std::fs;

use tollgate::registry::{Definition, Registry, State};
use tollgate_test_support::eventually;

use crate::place::*;
use crate::witness::Witness;

const FIRST: &str = "
[budgets.all]
max = 4
[resources.kept]
url = 'sqlite::memory:'
[resources.gone]
url = 'sqlite::memory:'
[resources.off]
url_env = 'TOLLGATE_TEST_NOT_SET'
enabled = false
";

async fn start(place: &Place) -> tollgate::Result<Registry> {
    let registry = place
        .builder()
        .settings_file(place.path("a.toml"))
        .start()
        .await?;
    eventually("the start", async || {
        registry
            .list()
            .iter()
            .all(|one| one.state != State::Starting)
    })
    .await;
    Ok(registry)
}

async fn reload(place: &Place, registry: &Registry, text: &str) -> tollgate::Result<()> {
    fs::write(place.path("a.toml"), text).unwrap();
    registry.reload().await
}

#[tokio::test]
async fn the_files_resources_are_enabled_and_read_only_and_follow_a_reload() {
    let place = Place::new();
    fs::write(place.path("a.toml"), FIRST).unwrap();
    let registry = start(&place).await.unwrap();
    let states = Vec::from_iter(registry.list().iter().map(|one| one.state));
    assert_eq!(states, [State::Enabled, State::Enabled, State::Disabled]);
    for outcome in [
        registry.disable("kept").await,
        registry.delete("kept").await,
        registry.rename("kept", "x").await,
    ] {
        refused(outcome, "comes from the settings file");
    }
    registry
        .broker()
        .put("kept", "create table t as select 'blue' as word")
        .await
        .unwrap();
    add_word(&registry, "stored", "green").await;

    let second = FIRST
        .replace("gone", "new")
        .replace("max = 4", "max = 6\n[defaults]\nmax = 3\nbudget = 'all'");
    reload(&place, &registry, &second).await.unwrap();
    eventually("the new one", async || {
        registry.broker().ping("new").await.is_ok()
    })
    .await;
    assert!(registry.get("gone").is_none());
    let stats = registry.broker().stats();
    assert_eq!(stats.budgets[0].max, 6);
    for (name, expected) in [("kept", "blue"), ("stored", "green")] {
        assert_eq!(
            (
                stats.pool(name).unwrap().max,
                &*word(&registry, name).await.unwrap()
            ),
            (3, expected)
        );
    }

    // Nothing is touched for a file that is the same.
    let updates = || registry.broker().stats().pool("kept").unwrap().updates["ok"];
    let before = updates();
    reload(&place, &registry, &second).await.unwrap();
    assert_eq!(updates(), before);
}

#[tokio::test]
async fn a_file_with_any_fault_changes_nothing() {
    let place = Place::new();
    fs::write(place.path("a.toml"), FIRST).unwrap();
    let registry = start(&place).await.unwrap();
    let member = Definition::new("sqlite::memory:")
        .set("budget", "all")
        .set("min", 2);
    registry
        .register("stored", member.set("enabled", true))
        .await
        .unwrap();
    let without_gone = FIRST.replace("gone", "other");
    for (text, words) in [
        (format!("{without_gone}max = "), "a.toml, line 11"),
        (
            format!("{without_gone}[resources.z]\nurl = 'sqlite:a?x=y'"),
            "line 12",
        ),
        (
            format!("{without_gone}[resources.stored]\nurl = 'sqlite:a'"),
            "a registered resource has this name",
        ),
        (format!("{without_gone}[defaults]\nmax = 1"), "stored: "),
        (
            format!("{without_gone}[broker]\nmax_direct_pools = 1"),
            "restart",
        ),
        (without_gone.replace("max = 4", "max = 1"), "too small"),
        (
            without_gone.replace("budgets.all", "budgets.few"),
            "which the file lacks",
        ),
    ] {
        refused(reload(&place, &registry, &text).await, words);
        registry.broker().ping("gone").await.unwrap();
        assert_eq!(
            (
                registry.list().len(),
                registry.broker().stats().budgets[0].max
            ),
            (4, 4)
        );
    }

    let missing = FIRST.replacen("sqlite::memory:", "sqlite:///no/such.db", 1);
    refused(
        reload(&place, &registry, &missing).await,
        "in force, but for:\n  kept: ",
    );
    assert_eq!(shown(&registry, "kept")["url"], "sqlite::memory:");

    registry.shutdown(SECONDS).await.unwrap();
    fs::write(place.path("a.toml"), "[resources.stored]\nurl = 'sqlite:a'").unwrap();
    refused(
        start(&place).await,
        "both in the settings file and in the store",
    );
}

#[tokio::test]
async fn a_reload_moves_minimums_proves_a_new_type_and_holds_up_no_other_change() {
    let (place, witness) = (Place::new(), Witness::default());
    let file = |a, z| {
        let member = |name, min| {
            format!("[resources.{name}]\nurl = 'witness:a'\nbudget = 'all'\nmin = {min}\n")
        };
        format!(
            "[budgets.all]\nmax = 4\n{}{}",
            member("a", a),
            member("z", z)
        )
    };
    fs::write(place.path("a.toml"), file(1, 3) + "[budgets.gone]\nmax = 1").unwrap();
    let builder = place.builder().adapter(witness.clone());
    let registry = builder
        .settings_file(place.path("a.toml"))
        .start()
        .await
        .unwrap();
    eventually("the start", async || {
        registry
            .list()
            .iter()
            .all(|one| one.state == State::Enabled)
    })
    .await;
    registry.test("a").await.unwrap();
    reload(&place, &registry, &file(3, 1)).await.unwrap();
    assert_eq!(registry.broker().stats().pool("a").unwrap().min, 3);
    let stored = Definition::new("witness:b").set("shared_with", ["ann", "bob"]);
    refused(
        registry
            .register("s", stored.clone().set("budget", "gone"))
            .await,
        "any more",
    );
    registry
        .register("s", stored.set("enabled", true))
        .await
        .unwrap();

    let other = |url| format!("{}[resources.t]\nurl = '{url}'", file(3, 1));
    reload(&place, &registry, &other("witness:t"))
        .await
        .unwrap();
    eventually("t", async || registry.broker().ping("t").await.is_ok()).await;
    refused(
        reload(&place, &registry, &other("sqlite:///no/such.db")).await,
        "t: ",
    );
    registry.broker().ping("t").await.unwrap();

    witness.fail("connect");
    refused(
        reload(&place, &registry, &(file(3, 1) + "[defaults]\nmax = 5")).await,
        "s: ",
    );
    registry
        .change("s", Definition::default().set("shared_with", ["ann"]))
        .await
        .unwrap();
    witness.fail("");
    registry.reload().await.unwrap();
    assert_eq!(registry.broker().stats().pool("s").unwrap().max, 5);
}
