//! `sshd` prompts for a password only through the system's PAM, and does not tell which passwords
//! it has heard. So here the SSH server is `russh`'s, with OpenSSH's `sftp-server` behind it.

use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use russh::keys::load_secret_key;
use russh::server::{
    Auth, ChannelOpenHandle, Config, Handler, Msg, Response, Session, VerifiedPublicKey,
};
use russh::{Channel, ChannelId, MethodKind};
use tokio::net::TcpListener;
use tokio::process::Command;
use tollgate::{ErrorKind, Resource, Secret};
use tollgate_test_support::sftp::{SftpServer, sftp_server};

use crate::files::{broker, fails, put};
use crate::ping;

const PASSWORD: &str = "p@ss wörd";

/// A server that takes `method` from the user `me`.
struct Front {
    port: u16,
    /// Every password that it was sent.
    heard: Arc<Mutex<Vec<String>>>,
    /// It supplies the keys and the folder.
    behind: SftpServer,
}

struct Visit {
    method: MethodKind,
    heard: Arc<Mutex<Vec<String>>>,
    channel: Option<Channel<Msg>>,
}

impl Front {
    async fn start(method: MethodKind) -> Self {
        let behind = SftpServer::start();
        let mut config = Config::default();
        config.keys = vec![load_secret_key(behind.file("ed25519"), None).unwrap()];
        config.methods = [method][..].into();
        config.auth_rejection_time = Duration::ZERO;
        let config = Arc::new(config);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let front = Self {
            port: listener.local_addr().unwrap().port(),
            heard: Arc::default(),
            behind,
        };
        let heard = front.heard.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let visit = Visit {
                    method,
                    heard: heard.clone(),
                    channel: None,
                };
                let _ = russh::server::run_stream(config.clone(), socket, visit).await;
            }
        });
        front
    }

    fn url(&self, login: &str) -> String {
        let (root, pin) = (self.behind.root(), self.behind.fingerprint("ed25519"));
        let (port, root) = (self.port, root.display());
        format!("sftp://{login}@127.0.0.1:{port}{root}?fingerprint={pin}")
    }
}

impl Visit {
    fn judge(&self, method: MethodKind, user: &str, password: &str) -> Auth {
        self.heard.lock().unwrap().push(password.to_owned());
        match (method, user, password) == (self.method, "me", PASSWORD) {
            true => Auth::Accept,
            false => self.reject(),
        }
    }

    fn reject(&self) -> Auth {
        Auth::Reject {
            proceed_with_methods: Some([self.method][..].into()),
            partial_success: false,
        }
    }
}

type Outcome<T> = Result<T, russh::Error>;

impl Handler for Visit {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, _: &str, _: VerifiedPublicKey<'_>) -> Outcome<Auth> {
        Ok(self.reject())
    }

    async fn auth_password(&mut self, user: &str, password: &str) -> Outcome<Auth> {
        Ok(self.judge(MethodKind::Password, user, password))
    }

    async fn auth_keyboard_interactive<'a>(
        &'a mut self,
        user: &str,
        _: &str,
        response: Option<Response<'a>>,
    ) -> Outcome<Auth> {
        let Some(answer) = response.and_then(|mut answers| answers.next()) else {
            return Ok(Auth::Partial {
                name: "".into(),
                instructions: "".into(),
                prompts: vec![("Password: ".into(), false)].into(),
            });
        };
        let password = String::from_utf8_lossy(&answer);
        Ok(self.judge(MethodKind::KeyboardInteractive, user, &password))
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Outcome<()> {
        self.channel = Some(channel);
        reply.accept().await;
        Ok(())
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        _: &str,
        ssh: &mut Session,
    ) -> Outcome<()> {
        let mut channel = self.channel.take().unwrap().into_stream();
        let mut command = Command::new(sftp_server());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let mut pipes = tokio::io::join(child.stdout.take().unwrap(), child.stdin.take().unwrap());
        tokio::spawn(async move {
            let _ = tokio::io::copy_bidirectional(&mut channel, &mut pipes).await;
            drop(child);
        });
        ssh.channel_success(id)
    }
}

#[tokio::test]
async fn a_password_logs_in_whether_it_is_asked_for_plainly_or_at_a_prompt() {
    for method in [MethodKind::Password, MethodKind::KeyboardInteractive] {
        let front = Front::start(method).await;
        let resource = Resource::new(front.url("me:p%40ss%20w%C3%B6rd"));
        let broker = broker(resource).await.unwrap();
        broker.put("files", put("a", "data")).await.unwrap();
        let stored = std::fs::read(front.behind.root().join("a"));
        assert_eq!(stored.unwrap(), b"data");

        let wrong = ping(Resource::new(front.url("me:marker"))).await;
        let words = "the server refused the password of `me`";
        let error = fails(wrong, ErrorKind::Authentication, words);
        assert!(!format!("{error:?}").contains("marker"), "{error}");
    }
}

#[tokio::test]
async fn the_resources_password_outranks_the_urls_and_follows_a_refused_key() {
    let front = Front::start(MethodKind::Password).await;
    let key = front.behind.file("id");
    let url = format!("{}&key={}", front.url("me:stale"), key.display());
    let resource = Resource::new(url).password(Secret::fixed(PASSWORD));
    ping(resource).await.unwrap();
    assert_eq!(*front.heard.lock().unwrap(), [PASSWORD]);
}

#[tokio::test]
async fn a_server_that_takes_only_keys_hears_no_password() {
    let front = Front::start(MethodKind::PublicKey).await;
    let refused = ping(Resource::new(front.url("me:secret-word"))).await;
    fails(refused, ErrorKind::Authentication, "(it takes: publickey)");
    assert_eq!(*front.heard.lock().unwrap(), [""; 0]);
}

#[tokio::test]
async fn an_untrusted_server_hears_no_password_and_no_server_a_passphrase() {
    let front = Front::start(MethodKind::Password).await;
    let [right, other] = ["ed25519", "id"].map(|key| front.behind.fingerprint(key));
    let url = front.url("me:secret-word");
    let untrusted = ping(Resource::new(url.replace(&right, &other))).await;
    fails(untrusted, ErrorKind::Settings, "not the key expected");

    let options = ["-t", "ed25519", "-a", "1", "-N", "secret-word"];
    let key = front.behind.make_key("locked", &options);
    let refused = ping(Resource::new(format!("{url}&key={}", key.display()))).await;
    fails(refused, ErrorKind::Authentication, "refused the key of");
    assert_eq!(*front.heard.lock().unwrap(), [""; 0]);
}
