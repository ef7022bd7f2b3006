//! URLs, keys and leases.

use tollgate::{ErrorKind, Resource, Secret};
use tollgate_test_support::sftp::SftpServer;

use crate::files::{Rig, broker, fails};
use crate::{Type, ping, with_query};

fn with_key(server: &SftpServer, key: &str, more: &str) -> Resource {
    let (key, pin) = (server.file(key), server.fingerprint("ed25519"));
    let query = format!("key={}&fingerprint={pin}&{more}", key.display());
    with_query(server, &query)
}

#[tokio::test]
async fn a_root_is_absolute_or_under_the_login_folder() {
    let server = SftpServer::start();
    let root = server.root().canonicalize().unwrap();
    let (root, home) = (root.to_str().unwrap(), root.parent().unwrap());
    let home = home.to_str().unwrap();
    let root_of = async |path: &str| {
        let url = server.url(server.port()).replace("/~/files", path);
        let broker = broker(Resource::new(url)).await?;
        let lease = broker.pool::<Type>("files").await?.lease().await?;
        Ok(lease.root().to_owned())
    };
    for (path, meant) in [
        (root, root),
        (&format!("/{root}/"), root),
        ("/~/fil%65s", root),
        ("/~", home),
        ("", home),
    ] {
        assert_eq!(root_of(path).await.unwrap(), meant, "{path}");
    }
    let missing = root_of(&format!("{root}/missing")).await;
    fails(missing, ErrorKind::Settings, "begins `/~/`");
    let file = root_of(server.file("id.pub").to_str().unwrap()).await;
    fails(file, ErrorKind::Settings, "it is not a folder");
}

#[tokio::test]
async fn the_servers_whole_tree_can_be_the_root() {
    let server = SftpServer::start();
    std::fs::write(server.root().join("a"), "data").unwrap();
    let url = server.url(server.port()).replace("/~/files", "/");
    let broker = broker(Resource::new(url)).await.unwrap();
    let path = format!(".{}/a", server.root().display());
    let reply = broker.get("files", path).await.unwrap();
    assert_eq!(reply.bytes().await.unwrap(), b"data");
}

#[tokio::test]
async fn a_wrong_url_is_refused_with_the_cause_and_without_its_secrets() {
    for (rest, words) in [
        ("127.0.0.1:1/in", "needs a user"),
        ("me:marker@127.0.0.1:99999", "invalid port"),
        ("me:marker@127.0.0.1:1/a#b", "raw `#`"),
        ("me:marker%ff@127.0.0.1:1", "UTF-8"),
        ("me@127.0.0.1:1?known_host=a", "mean `known_hosts`?"),
        ("me@127.0.0.1:1?password=marker", "the options are key,"),
        ("me@127.0.0.1:1?key=a&key=b", "`key` twice"),
        ("me@127.0.0.1:1?passphrase=marker", "no `key`"),
        ("me@127.0.0.1:1?fingerprint=MD5:aa:bb", "`SHA256:` and 43"),
        ("me@127.0.0.1:1?fingerprint=a&known_hosts=b", "not both"),
    ] {
        let outcome = broker(Resource::new(format!("sftp://{rest}"))).await;
        let error = fails(outcome, ErrorKind::Settings, words);
        assert!(!format!("{error:?}").contains("marker"), "{error}");
    }
}

#[tokio::test]
async fn keys_of_each_common_type_log_in() {
    let server = SftpServer::start();
    server.authorize("nist", &["-t", "ecdsa", "-N", ""]);
    server.authorize("pem", &["-t", "rsa", "-b", "2048", "-m", "PEM", "-N", ""]);
    for key in ["id", "nist", "pem"] {
        ping(with_key(&server, key, "")).await.unwrap();
        assert!(server.log().contains(&server.fingerprint(key)), "{key}");
    }
}

#[tokio::test]
async fn an_encrypted_key_takes_its_passphrase_from_the_url_or_the_password() {
    let server = SftpServer::start();
    server.authorize("locked", &["-t", "ed25519", "-a", "1", "-N", "open sesame"]);
    let locked = |more| with_key(&server, "locked", more);
    ping(locked("passphrase=open%20sesame")).await.unwrap();
    let as_password = locked("").password(Secret::fixed("open sesame"));
    ping(as_password).await.unwrap();
    let without = ping(locked("")).await;
    fails(without, ErrorKind::Settings, "needs a `passphrase`");
    let wrong = ping(locked("passphrase=marker")).await;
    let error = fails(wrong, ErrorKind::Authentication, "does not unlock");
    assert!(!format!("{error:?}").contains("marker"), "{error}");
}

#[tokio::test]
async fn credentials_that_cannot_work_fail_at_once_with_the_cause() {
    let server = SftpServer::start();
    server.make_key("stranger", &["-t", "ed25519", "-N", ""]);
    let refusal = "the key of `app` (it takes: publickey, password)";
    for (key, kind, words) in [
        ("stranger", ErrorKind::Authentication, refusal),
        ("missing", ErrorKind::Settings, "missing: No such file"),
        ("id.pub", ErrorKind::Settings, "no private key"),
    ] {
        fails(ping(with_key(&server, key, "")).await, kind, words);
    }
    let pin = format!("fingerprint={}", server.fingerprint("ed25519"));
    let without = ping(with_query(&server, &pin)).await;
    fails(without, ErrorKind::Settings, "needs a password, or a `key`");
}

#[tokio::test]
async fn the_right_password_logs_in_and_a_wrong_one_does_not() {
    let server = SftpServer::start();
    let pin = format!("fingerprint={}", server.fingerprint("ed25519"));
    let with = |password| with_query(&server, &pin).password(Secret::fixed(password));
    ping(with("right-word")).await.unwrap();
    assert!(server.log().contains("Accepted password for app"));
    let wrong = ping(with("wrong-word")).await;
    fails(wrong, ErrorKind::Authentication, "the password of `app`");
}

#[tokio::test]
async fn a_check_names_the_server() {
    let rig = Rig::start().await;
    let checked = rig.broker.check("files").await.unwrap();
    assert!(format!("{checked:?}").contains("\"OpenSSH_"), "{checked:?}");
}

#[tokio::test]
async fn a_lease_lends_the_drivers_client_and_takes_it_back() {
    let rig = Rig::start().await;
    rig.put("a", "data").await.unwrap();
    let pool = rig.broker.pool::<Type>("files").await.unwrap();
    // The server allows ten channels at once.
    for _ in 0..12 {
        let mut lease = pool.lease().await.unwrap();
        let path = format!("{}/a", lease.root());
        let client = lease.client().await.unwrap();
        assert_eq!(client.read(path).await.unwrap(), b"data");
    }
    assert_eq!(rig.site.server.log().matches("Accepted").count(), 1);
}
