//! `names/` lists the first release's flags, routes and metrics. A fleet's metrics need etcd, so
//! the fleet's tests check those.

use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;
use tollgate_test_support::eventually;

use crate::server::{Server, serve, tollgate};

#[tokio::test]
async fn every_command_has_its_flags() {
    let folder = TempDir::new().unwrap();
    for line in include_str!("names/flags.txt").lines() {
        let (flags, command): (Vec<_>, Vec<_>) =
            (line.split(' ').skip(1)).partition(|word| word.starts_with('-'));
        let mut asked = tollgate(&folder, command);
        let output = asked.arg("--help").output().await.unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        let help = String::from_utf8(output.stdout).unwrap();
        let options = help.lines().filter(|line| line.trim().starts_with('-'));
        let offered =
            Vec::from_iter(options.flat_map(|line| line.split([' ', ',', '.', '[', '='])));
        for flag in flags {
            assert!(offered.contains(&flag), "{flag} of {line}");
        }
    }
}

#[tokio::test]
async fn every_route_is_described_and_does_its_job() {
    let server = Server::start("").await;
    let description = server.admin().get("/openapi.json").await.is(200);
    let mut uncalled = BTreeSet::from_iter(include_str!("names/routes.txt").lines());
    let mut id = String::new();
    let calls = include_str!("names/calls.txt").lines();
    for call in calls.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let parts = Vec::from_iter(call.split('|').map(str::trim));
        let [route, body, status, words] = parts.try_into().expect(call);
        let (method, path) = route.split_once(' ').unwrap();
        assert!(description["paths"][path][method].is_object(), "{route}");
        let path = path.replace("{name}", "db").replace("{id}", &id);
        let (admin, method) = (server.admin(), method.to_uppercase());
        let answer = admin.send(&method, &path, body).await;
        assert!(
            answer.status.to_string() == status && answer.text().contains(words),
            "{call}: {answer:?}"
        );
        if let Some(created) = answer.is(answer.status).get("id") {
            id = created.to_string().replace('"', "");
        }
        if answer.status < 300 {
            uncalled.remove(route);
        }
    }
    assert_eq!(uncalled, BTreeSet::new());
}

#[tokio::test]
async fn every_metric_has_its_name_and_type() {
    let folder = TempDir::new().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("tollgate.toml"), include_str!("names/metrics.toml")).unwrap();
    fs::create_dir(at("inbox")).unwrap();
    fs::write(at("inbox/a.csv"), "id\n1\n").unwrap();
    let server = Server::run(serve(&folder, ""), folder).await;
    for line in include_str!("names/metrics.txt").lines() {
        let is_there = async || {
            let metrics = server.admin().get("/metrics").await;
            metrics.text().contains(&format!("# TYPE {line}\n"))
        };
        eventually(line, is_there).await;
    }
}
