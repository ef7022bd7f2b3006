//! Which folder a URL means, and what happens when it is not there.

use std::fs;
use std::path::PathBuf;

use tollgate::{ErrorKind, Resource};

use crate::files::{Rig, broker, configured, fails};
use crate::{Site, Type};

async fn root_of(url: &str) -> tollgate::Result<PathBuf> {
    let broker = broker(Resource::new(url)).await?;
    let lease = broker.pool::<Type>("files").await?.lease().await?;
    Ok(lease.root().to_owned())
}

#[tokio::test]
async fn a_url_is_relative_or_absolute_and_may_have_escapes() {
    let site = Site::start().await;
    let odd = site.root().join("100% a@b #1?");
    fs::create_dir(&odd).unwrap();
    let path = format!("{}/100%25%20a@b %231%3F", site.root().display());
    for start in ["file:", "file://", "FILE://localhost"] {
        assert_eq!(root_of(&format!("{start}{path}/")).await.unwrap(), odd);
    }
    let here = std::env::current_dir().unwrap();
    assert_eq!(root_of("file:.").await.unwrap(), here);
    assert_eq!(root_of("file:tests").await.unwrap(), here.join("tests"));
}

#[tokio::test]
async fn a_url_that_names_no_local_folder_is_refused_with_the_cause() {
    for (url, words) in [
        ("file:", "names no folder"),
        ("file://tests/file", "no host"),
        ("file://me:marker@host/in", "no host, user or password"),
        ("file:me:marker@host/in", "no host, user or password"),
        ("file:in?password=marker", "no options"),
        ("file:in%00", "without NUL"),
        ("file:no-such-folder", "no-such-folder: No such file"),
        ("file:Cargo.toml", "Cargo.toml: Not a directory"),
    ] {
        let error = fails(root_of(url).await, ErrorKind::Settings, words);
        assert!(!format!("{error:?}").contains("marker"), "{error}");
    }
}

#[tokio::test]
async fn a_ping_fails_while_the_root_is_gone_and_no_put_makes_it() {
    let rig = Rig::start().await;
    rig.broker.ping("files").await.unwrap();
    fs::remove_dir(rig.site.root()).unwrap();
    for outcome in [rig.broker.ping("files").await, rig.put("a/b", "x").await] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("cannot open the folder"), "{error}");
    }
    assert!(!rig.site.root().exists());
}

#[tokio::test]
async fn a_root_that_is_replaced_is_followed() {
    let rig = Rig::start().await;
    rig.broker.ping("files").await.unwrap();
    fs::remove_dir(rig.site.root()).unwrap();
    rig.write("a", "in the new one");
    assert_eq!(rig.get("a").await.unwrap(), b"in the new one");
}

#[tokio::test]
async fn sync_is_true_or_false() {
    let rig = Rig::with(&[("sync", "false")]).await;
    rig.put("new/a", "data").await.unwrap();
    assert_eq!(rig.read("new/a"), "data");
    let vague = broker(configured(&rig.site, &[("sync", "often")])).await;
    fails(vague, ErrorKind::Settings, "`sync` must be true or false");
}
