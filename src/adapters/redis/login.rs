//! The adapter's own commands: those that begin a session, and the ping.

use std::collections::HashMap;
use std::io;
use std::slice;
use std::sync::Mutex;

use redis::{Cmd, ServerError, cmd};

use super::error::{code_kind, from_server, wording};
use super::identity::Identity;
use super::params::{Params, Server};
use super::resp::{self, Leaf, Token};
use super::session::is_undone_by_reset;
use super::transport;
use super::tree::{self, Unread};
use super::wire::Wire;
use crate::adapter::ConnectContext;
use crate::adapters::{bad_setting, lock, tls};
use crate::{Error, ErrorKind, Result, Value};

/// What takes a new or reset connection to the state that its params describe, in one round trip.
/// It keeps the password of its connect: once that is revoked, a reset fails and the connection
/// is replaced.
#[derive(Clone)]
pub(super) struct Login {
    steps: Vec<(Step, Cmd)>,
    plain_tcp: bool,
}

/// A pool's factory: what its logins have shown of each host that has ever answered one.
#[derive(Default)]
struct Peers(Mutex<HashMap<usize, Peer>>);

#[derive(Clone, Copy, PartialEq)]
enum Peer {
    /// It answers or refuses the questions about a connection's identity.
    Answers,
    /// It did, but the last login was cut.
    InDoubt,
    /// It hangs up on them, and drops the answers to all that came with them.
    StrictProxy,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Reset,
    Auth { lone: bool },
    Hello,
    Select(u32),
    Name,
    Ping,
}

impl Login {
    pub(super) fn new(params: &Params, password: Option<&str>) -> Self {
        let credentials = match password {
            Some(password) => &params.credentials.with_password(password),
            None => &params.credentials,
        };
        let lone = credentials.lone;
        let mut steps = Vec::new();
        let mut add = |step, command: &mut Cmd| steps.push((step, command.take()));
        match credentials.login.with(None) {
            ("", "") => {}
            ("", password) => add(Step::Auth { lone }, cmd("AUTH").arg(password)),
            (user, password) => add(Step::Auth { lone }, cmd("AUTH").arg(user).arg(password)),
        }
        if params.resp3 {
            add(Step::Hello, cmd("HELLO").arg(3));
        }
        if let database @ 1.. = params.database {
            add(Step::Select(database), cmd("SELECT").arg(database));
        }
        if let Some(name) = &params.client_name {
            add(Step::Name, cmd("CLIENT").arg("SETNAME").arg(name));
        }
        // Without it, a server that is full, loading or wants a password would pass for connected.
        add(Step::Ping, &mut cmd("PING"));
        Self {
            steps,
            plain_tcp: matches!(params.server, Server::Tcp(..)) && params.tls.is_none(),
        }
    }

    pub(super) fn speaks_resp3(&self) -> bool {
        self.steps.iter().any(|(step, _)| *step == Step::Hello)
    }

    /// Opens a connection to a server that is known to be no proxy, and logs in.
    pub(super) async fn open(&self, params: &Params) -> Result<(Wire, Identity)> {
        let mut wire = Wire::new(transport::open(params).await?);
        let answers = run(&mut wire, &self.steps, &questions()).await;
        let answers = answers.map_err(|error| self.unanswered(error, true))??;
        Ok((wire, Identity::new(&answers)))
    }

    /// Opens a connection to the URL's server, whatever that is, and logs in.
    pub(super) async fn first(
        &self,
        context: &ConnectContext<'_, Params>,
    ) -> Result<(Wire, Identity)> {
        let (params, peers, host) = (context.params(), context.factory::<Peers>(), context.host());
        let known = lock(&peers.0).get(&host).copied();
        let note = |peer| lock(&peers.0).insert(host, peer);
        let questions = questions();
        let mut peer = known;
        loop {
            let is_behind_strict_proxy = peer == Some(Peer::StrictProxy);
            let questions = if is_behind_strict_proxy {
                &[]
            } else {
                &questions[..]
            };
            let mut wire = Wire::new(transport::open(params).await?);
            let error = match run(&mut wire, &self.steps, questions).await {
                Ok(answers) => {
                    note(
                        peer.filter(|_| is_behind_strict_proxy)
                            .unwrap_or(Peer::Answers),
                    );
                    return Ok((wire, Identity::new(&answers?)));
                }
                Err(error) => error,
            };
            drop(wire);
            if peer == Some(Peer::Answers) {
                note(Peer::InDoubt);
            }
            peer = match peer {
                None | Some(Peer::InDoubt) if is_hang_up(&error) => {
                    self.probe(params, questions, known.is_none()).await?
                }
                _ => None,
            };
            if peer.is_none() {
                return Err(self.unanswered(error, known.is_some()));
            }
        }
    }

    /// Finds out what a peer hangs up on, by sending one command at a time. Gives `None` if that
    /// shows nothing. A server that `is_new` cannot have taken the steps before.
    async fn probe(
        &self,
        params: &Params,
        questions: &[Cmd],
        is_new: bool,
    ) -> Result<Option<Peer>> {
        let mut wire = Wire::new(transport::open(params).await?);
        match run(&mut wire, &[(Step::Ping, cmd("PING"))], &[]).await {
            // A full server says so, and then hangs up on anything.
            Ok(Err(refusal)) if refusal.code() != Some("NOAUTH") => return Err(refusal),
            Ok(_) => {}
            Err(_) => return Ok(None),
        }
        for step in &self.steps {
            match (
                run(&mut wire, slice::from_ref(step), &[]).await,
                step.0.setting(),
            ) {
                (Ok(outcome), _) => drop(outcome?),
                (Err(error), Some(setting)) if is_new && is_hang_up(&error) => {
                    return Err(bad_setting(format!(
                        "the server answers a ping but hangs up on {setting}, as twemproxy does; \
                         leave that out of the URL"
                    )));
                }
                (Err(_), _) => return Ok(None),
            }
        }
        Ok(match run(&mut wire, &[], questions).await {
            Ok(_) => Some(Peer::Answers),
            Err(error) => is_hang_up(&error).then_some(Peer::StrictProxy),
        })
    }

    /// Until a server `has_answered`, a cut cannot be told from a TLS port that hangs up.
    fn unanswered(&self, error: io::Error, has_answered: bool) -> Error {
        let hint = match self.plain_tcp && !has_answered {
            true => " (if this port speaks TLS, begin the URL with `rediss://`)",
            false => "",
        };
        let kind = tls::refusal(&error).unwrap_or(ErrorKind::Connection);
        let message = match kind {
            ErrorKind::Authentication => {
                format!("the server wants a client certificate that it trusts: {error}")
            }
            _ => format!("no answer to the login: {error}{hint}"),
        };
        Error::new(kind, message).with_source(error)
    }

    /// `RESET` ends any transaction, and also logs out and goes back to database 0. This fails
    /// unless the server's account of the `unlisted` commands shows that to be enough.
    pub(super) async fn again(&self, wire: &mut Wire, unlisted: &[String]) -> Result<()> {
        let reset = [(Step::Reset, cmd("RESET"))];
        let steps = [&reset[..], &self.steps].concat();
        let question =
            (!unlisted.is_empty()).then(|| cmd("COMMAND").arg("INFO").arg(unlisted).take());
        let answers = run(wire, &steps, question.as_slice()).await;
        let is_enough = match &answers.unwrap_or_else(lost)?[..] {
            [] => true,
            [Value::List(entries)] if entries.len() == unlisted.len() => {
                (unlisted.iter().zip(entries)).all(|(name, entry)| is_undone_by_reset(name, entry))
            }
            _ => false,
        };
        let doubt = "a command may have changed something that `RESET` does not undo";
        (is_enough.then_some(())).ok_or_else(|| Error::new(ErrorKind::Unsupported, doubt))
    }
}

/// Those for an [`Identity`].
fn questions() -> [Cmd; 2] {
    [
        cmd("CLIENT").arg("ID").take(),
        cmd("INFO").arg("server").take(),
    ]
}

pub(super) async fn ping(wire: &mut Wire) -> Result<()> {
    let steps = [(Step::Ping, cmd("PING"))];
    run(wire, &steps, &[]).await.unwrap_or_else(lost).map(drop)
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

fn lost<T>(error: io::Error) -> Result<T> {
    Err(Error::from_source(ErrorKind::Connection, error))
}

/// Stops at the first step that is refused, after which the server may close without another word.
/// Gives the answers to the `questions` that follow the steps, refusals included.
async fn run(
    wire: &mut Wire,
    steps: &[(Step, Cmd)],
    questions: &[Cmd],
) -> io::Result<Result<Vec<Value>>> {
    for command in steps.iter().map(|(_, command)| command).chain(questions) {
        wire.queue(command);
    }
    for (index, (step, _)) in steps.iter().enumerate() {
        wire.skip_to_last(steps.len() - index + questions.len())
            .await?;
        match (step, wire.token(None).await?) {
            (_, Token::Leaf(Leaf::Error(line))) => {
                let error = from_server(&line);
                // A user who may not ping has had an answer all the same. And a server that cannot
                // save refuses pings along with writes, while it goes on serving reads.
                if *step != Step::Ping || !matches!(error.code(), "NOPERM" | "MISCONF") {
                    return Ok(Err(step.refused(error)));
                }
            }
            (Step::Hello, _) | (_, Token::Leaf(Leaf::Status(_))) => {}
            _ => {
                wire.mark_broken();
                return Err(resp::malformed());
            }
        }
    }
    let mut answers = Vec::new();
    for left in (1..=questions.len()).rev() {
        wire.skip_to_last(left).await?;
        answers.push(match tree::read(wire).await {
            Ok(answer) => answer,
            Err(Unread::Lost(error)) => return Err(error),
            Err(Unread::Beyond(_)) => return Err(resp::malformed()),
        });
    }
    Ok(Ok(answers))
}

impl Step {
    /// The part of a URL that asks for it.
    fn setting(self) -> Option<&'static str> {
        match self {
            Self::Auth { .. } => Some("a user's name"),
            Self::Hello => Some("`protocol=3`"),
            Self::Select(_) => Some("a database's number"),
            Self::Name => Some("`client_name`"),
            Self::Reset | Self::Ping => None,
        }
    }

    /// No message names the user, which may be a password in the wrong place.
    fn refused(self, error: ServerError) -> Error {
        let said = wording(&error);
        let (kind, message) = match (self, code_kind(error.code(), error.details())) {
            (_, ErrorKind::Connection) => (ErrorKind::Connection, said),
            (Self::Auth { lone: true }, _) => (
                ErrorKind::Authentication,
                format!(
                    "{said} (a lone word before the `@` is the password; with a user, write \
                     `user:password@`)"
                ),
            ),
            _ if error.code() == "NOAUTH" => (
                ErrorKind::Authentication,
                format!("{said} (give the password in the URL or with `password_env`)"),
            ),
            (Self::Auth { .. }, _) | (_, ErrorKind::Authentication) => {
                (ErrorKind::Authentication, said)
            }
            (Self::Ping, _) => (ErrorKind::Connection, said),
            (Self::Reset, _) => (ErrorKind::Unsupported, format!("cannot reset: {said}")),
            (Self::Hello, _) => (ErrorKind::Settings, format!("cannot use RESP3: {said}")),
            (Self::Name, _) => (ErrorKind::Settings, format!("`client_name`: {said}")),
            (Self::Select(database), _) => (
                ErrorKind::Settings,
                format!("cannot select database {database}: {said}"),
            ),
        };
        super::error::reported(kind, message, error.into())
    }
}
