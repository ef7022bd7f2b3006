//! A running server, and calls to it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use axum::body::{Body, Bytes, to_bytes};
use http::{HeaderMap, Request};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tollgate_test_support::{PATIENCE, eventually};

pub const ADMIN: &str = "the-admin-token";

pub struct Server {
    child: Child,
    pub folder: TempDir,
    pub address: String,
}

/// The command in `folder`, which is also its home.
pub fn tollgate(folder: &TempDir, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
    command
        .args(words)
        .current_dir(folder)
        .env_clear()
        .env("HOME", folder.path());
    command
        .env("TOLLGATE_ADMIN_TOKEN", ADMIN)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

pub fn serve(folder: &TempDir, flags: &str) -> Command {
    tollgate(
        folder,
        ["serve", "--listen", "127.0.0.1:0"]
            .into_iter()
            .chain(flags.split_whitespace()),
    )
}

impl Server {
    pub async fn start(flags: &str) -> Self {
        let folder = TempDir::new().unwrap();
        Self::run(serve(&folder, flags), folder).await
    }

    pub async fn run(mut command: Command, folder: TempDir) -> Self {
        let child = command
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let mut server = Self {
            child,
            folder,
            address: String::new(),
        };
        let url = server.logged("listening on ").await;
        server.address = url.split_once("://").unwrap().1.to_owned();
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// Waits for a line that begins so, and gives the rest of it.
    pub async fn logged(&self, start: &str) -> String {
        let find = || {
            let log = self.log();
            assert!(
                start.starts_with("error") || !log.starts_with("error"),
                "{log}"
            );
            let mut whole = log
                .split_inclusive('\n')
                .filter_map(|line| line.strip_suffix('\n'));
            whole
                .find_map(|line| line.strip_prefix(start))
                .map(str::to_owned)
        };
        eventually(start, async || find().is_some()).await;
        find().unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub async fn signal(&self, name: &str) {
        let mut kill = Command::new("sh");
        kill.args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()]);
        assert!(kill.status().await.unwrap().success());
    }

    pub async fn wait(&mut self) {
        timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap();
    }

    /// Waits for its end, and gives its exit status and its folder.
    pub async fn end(mut self) -> (Option<i32>, TempDir) {
        (
            timeout(PATIENCE, self.child.wait())
                .await
                .unwrap()
                .unwrap()
                .code(),
            self.folder,
        )
    }

    pub fn client(&self, token: &str) -> Client {
        Client {
            address: self.address.clone(),
            token: token.to_owned(),
        }
    }

    pub fn admin(&self) -> Client {
        self.client(ADMIN)
    }

    pub async fn user(&self, name: &str) -> Client {
        let created = self
            .admin()
            .post("/v1/tokens", json!({"user": name}))
            .await
            .is(201);
        self.client(created["token"].as_str().unwrap())
    }
}

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Client {
    /// `None` if the connection broke.
    pub async fn try_send(&self, request: http::request::Builder, body: Body) -> Option<Answer> {
        let mut request = request.header("host", &self.address);
        if !self.token.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.token));
        }
        let stream = TokioIo::new(TcpStream::connect(&self.address).await.ok()?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.ok()?;
        tokio::spawn(connection);
        let (head, body) = sender
            .send_request(request.body(body).unwrap())
            .await
            .ok()?
            .into_parts();
        let body = to_bytes(Body::new(body), usize::MAX).await.ok()?;
        Some(Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<Body>) -> Answer {
        let sent = self.try_send(Request::builder().method(method).uri(path), body.into());
        timeout(PATIENCE, sent)
            .await
            .expect("an answer")
            .expect("a whole answer")
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", path, body.to_string()).await
    }

    pub async fn change(&self, name: &str, body: Value) -> Answer {
        self.send("PATCH", &format!("/v1/resources/{name}"), body.to_string())
            .await
    }

    /// Registers and enables a resource.
    pub async fn add(&self, name: &str, url: &str, mut more: Value) {
        (more["name"], more["url"], more["enabled"]) = (name.into(), url.into(), true.into());
        self.post("/v1/resources", more).await.is(201);
    }

    /// A get or put of `what` at `route`, such as `db/get`.
    pub async fn ask(&self, route: &str, what: &str) -> Answer {
        self.post(&format!("/v1/resources/{route}"), json!({"what": what}))
            .await
    }

    /// Sends the head of a POST whose body is `length` long, and `begun` of that body.
    pub async fn begin(&self, path: &str, length: usize, begun: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}",
            self.token
        );
        let text = format!("{head}\r\ncontent-length: {length}\r\n\r\n{begun}");
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    /// The figures of the first pool.
    pub async fn pool(&self) -> Value {
        self.get("/v1/stats").await.is(200)["pools"][0].take()
    }
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// Its JSON, or null.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub fn fails(&self, status: u16, kind: &str, words: &str) -> Value {
        let problem = self.is(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(
            problem["kind"] == kind && problem["retry_safe"].is_boolean(),
            "{problem}"
        );
        assert!(
            problem["detail"].as_str().unwrap().contains(words),
            "no `{words}` in {problem}"
        );
        problem
    }
}

/// A process that the server under test has started.
pub struct Successor(pub String);

impl Successor {
    pub async fn of(server: &Server) -> Self {
        server.signal("USR2").await;
        Self(
            server
                .logged("process ")
                .await
                .replace(" has taken over", ""),
        )
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        let _ = std::process::Command::new("sh")
            .args(["-c", r#"kill -s KILL "$0""#, &self.0])
            .status();
    }
}
