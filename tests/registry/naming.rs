//! Renaming and swapping.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::task::JoinSet;
use tollgate::Pool;
use tollgate::registry::Definition;
use tollgate::sqlite::Sqlite;
use tollgate_test_support::eventually;

use crate::place::*;
use crate::witness::Witness;

async fn word_of(pool: &Pool<Sqlite>) -> tollgate::Result<String> {
    let select = "select word from t";
    Ok((pool
        .lease()
        .await?
        .call(|db| db.query_one(select, [], |row| row.get(0)))
        .await)
        .unwrap())
}

#[tokio::test]
async fn a_handle_stays_with_its_name_and_the_data_with_its_resource() {
    let place = Place::new();
    let registry = place.start().await;
    add_word(&registry, "db", "blue").await;
    add_word(&registry, "next", "green").await;
    let handle = registry.broker().pool::<Sqlite>("db").await.unwrap();

    refused(registry.rename("next", "db").await, "already named `db`");
    refused(registry.rename("next", "..").await, "must be 1 to 64");
    registry.rename("db", "old").await.unwrap();
    refused(word_of(&handle).await, "another name now");
    registry.rename("next", "db").await.unwrap();
    assert_eq!(word_of(&handle).await.unwrap(), "green");
    assert_eq!(word(&registry, "old").await.unwrap(), "blue");
    refused(word(&registry, "next").await, "no resource is named");

    // What takes a deleted resource's name gets nothing of its state.
    registry.delete("db").await.unwrap();
    add_word(&registry, "db", "red").await;
    assert_eq!(word_of(&handle).await.unwrap(), "red");
    let names = Vec::from_iter(
        place
            .restart(registry)
            .await
            .list()
            .into_iter()
            .map(|one| one.name),
    );
    assert_eq!(names, ["db", "old"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn swaps_under_load_fail_no_request() {
    let place = Place::new();
    let registry = place.start().await;
    add_word(&registry, "db", "blue").await;
    add_word(&registry, "next", "green").await;
    let (handle, done) = (
        registry.broker().pool::<Sqlite>("db").await.unwrap(),
        Arc::new(AtomicBool::new(false)),
    );
    let caller = |nth| {
        let (registry, handle, done) = (registry.clone(), handle.clone(), done.clone());
        async move {
            let mut seen = BTreeSet::new();
            while !done.load(SeqCst) {
                let word = if nth % 2 == 0 {
                    word(&registry, "db").await
                } else {
                    word_of(&handle).await
                };
                seen.insert(word.unwrap());
            }
            seen
        }
    };
    let callers: JoinSet<_> = (0..30).map(caller).collect();
    for expected in ["green", "blue"].repeat(10) {
        registry.swap("db", "next").await.unwrap();
        assert_eq!(word_of(&handle).await.unwrap(), expected);
    }
    done.store(true, SeqCst);
    assert_eq!(
        BTreeSet::from_iter(callers.join_all().await.into_iter().flatten()).len(),
        2
    );
}

#[tokio::test]
async fn a_swap_crosses_types_and_fits_a_full_budget() {
    let (place, witness) = (Place::new(), Witness::default());
    std::fs::write(
        place.path("a.toml"),
        "[budgets.all]\nmax = 5\n[defaults]\nbudget = 'all'\nmin = 1",
    )
    .unwrap();
    let builder = place
        .builder()
        .adapter(witness)
        .settings_file(place.path("a.toml"));
    let registry = builder.start().await.unwrap();
    add_word(&registry, "db", "blue").await;
    add_word(&registry, "big", "green").await;
    registry
        .change("big", Definition::default().set("min", 3))
        .await
        .unwrap();
    registry
        .register("w", Definition::new("witness:a"))
        .await
        .unwrap();
    refused(registry.swap("db", "w").await, "enable `w` first");
    refused(registry.swap("db", "db").await, "two resources");
    registry.enable("w").await.unwrap();

    registry.swap("db", "big").await.unwrap();
    registry.broker().suspend("db").await.unwrap();
    refused(registry.swap("db", "w").await, "resume first");
    registry.broker().resume("db").await.unwrap();
    registry.swap("db", "w").await.unwrap();
    registry.rename("w", "moved").await.unwrap();
    assert_eq!(word(&registry, "moved").await.unwrap(), "green");
    assert_eq!(word(&registry, "big").await.unwrap(), "blue");
    assert_eq!(
        registry.broker().check("db").await.unwrap().type_name,
        "witness"
    );
}

#[tokio::test]
async fn the_new_name_serves_while_the_old_ones_waiters_drain() {
    let place = Place::new();
    let registry = place.start().await;
    add_word(&registry, "db", "blue").await;
    registry
        .change("db", Definition::default().set("max", 1))
        .await
        .unwrap();
    let pool = registry.broker().pool::<Sqlite>("db").await.unwrap();
    let held = pool.lease().await.unwrap();
    let rename = async {
        eventually("a waiter", async || pool.stats().waiting == 1).await;
        registry.rename("db", "new").await.unwrap();
    };
    let meanwhile = async {
        eventually("the new name", async || registry.get("new").is_some()).await;
        assert_eq!(word(&registry, "new").await.unwrap(), "blue");
        drop(held);
    };
    assert_eq!(
        tokio::join!(word_of(&pool), rename, meanwhile).0.unwrap(),
        "blue"
    );
}
