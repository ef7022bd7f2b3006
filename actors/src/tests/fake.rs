//! An adapter whose server follows a script and keeps its own books.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::adapter::{
    Address, BoxFuture, Condition, ConnectContext, Get, Parameter, ParameterKind, Place, Put,
    ReplyWriter, Session, Share, Sharing,
};
use crate::sync::lock;
use crate::{Adapter, BoxError, Error, ErrorKind, Record, Request, Reset};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Call {
    Start,
    Connect,
    Execute,
    Ping,
    Reset,
    Request,
    EndSession,
    Disconnect,
    Shutdown,
}

/// How the server answers a call.
#[derive(Clone, Copy, Debug)]
pub(super) enum Act {
    Succeed,
    Take(Duration),
    Fail(ErrorKind),
    Hang,
    Panic,
}

/// Who left something in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum User {
    Holder,
    /// A get or put of `set`.
    Request,
}

#[derive(Default)]
pub(super) struct Books {
    next: BTreeMap<Call, VecDeque<Act>>,
    always: BTreeMap<Call, Act>,
    next_at: BTreeMap<String, Act>,
    /// If set, the script holds for this host only.
    pub(super) faulty_host: Option<&'static str>,
    /// Every call, as it began.
    pub(super) calls: Vec<Call>,
    /// What each `execute`, get and put said.
    pub(super) statements: Vec<String>,
    pub(super) passwords: Vec<String>,
    /// Connections with their hosts, from the start of their connect until they are dropped.
    pub(super) open: BTreeMap<u64, String>,
    pub(super) peak: usize,
    /// Connects that succeeded.
    pub(super) opened: usize,
    /// Connections that were dropped without a disconnect.
    pub(super) lost: usize,
    /// Connections that the server has closed, as `inspect` can see.
    pub(super) cut: BTreeSet<u64>,
    /// Hosts that refuse puts.
    pub(super) read_only: BTreeSet<&'static str>,
    /// How `reset_ahead` answers: `Succeed` takes the reset over, and `Panic` panics.
    pub(super) ahead: Option<Act>,
    /// The resets that it took over.
    pub(super) taken_over: usize,
    /// Whether the adapter offers to end sessions.
    pub(super) has_sessions: bool,
    /// Sessions that outlive their connections, until they are ended or their host fails.
    pub(super) lingering: BTreeMap<u64, String>,
    pub(super) refuses_to_end: bool,
    /// The connections that were asked to end a session.
    pub(super) controls: BTreeSet<u64>,
    /// It counts for the pools that are made from then on.
    pub(super) sharing: Option<Sharing>,
    /// That of its pipelines, if they have one.
    pub(super) capacity: Option<usize>,
    /// What each `echo` takes beside the server's own time.
    pub(super) round_trip: Duration,
    /// The words of the `echo` requests that have had their effect.
    pub(super) ran: Vec<String>,
    /// How many requests each write of a pipeline had.
    pub(super) writes: Vec<usize>,
    last_id: u64,
}

impl Books {
    /// How many sessions the hosts have whose names begin so.
    pub(super) fn sessions(&self, hosts: &str) -> usize {
        let all = self.open.iter().chain(&self.lingering);
        let theirs = all.filter(|(_, host)| host.starts_with(hosts));
        BTreeSet::from_iter(theirs.map(|(id, _)| id)).len()
    }
}

#[derive(Clone, Default)]
pub(super) struct Fake(Arc<Mutex<Books>>);

pub(super) struct Link {
    /// Counts from 1, in the order of the connects.
    pub(super) id: u64,
    /// Server-side state that `inspect` cannot see. Only a reset clears it.
    pub(super) soiled: bool,
    /// Server-side state that it can.
    pub(super) in_transaction: bool,
    /// Makes it `Used`.
    pub(super) used_by: Option<User>,
    /// Its session will outlive it.
    pub(super) runs_on: bool,
    pub(super) reset: Reset,
    pub(super) host: String,
    /// It is connecting or ending a session, or that has failed.
    unanswered: bool,
    demoted: bool,
    owed_a_disconnect: bool,
    server: Fake,
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut books = self.server.books();
        books.open.remove(&self.id);
        if self.unanswered {
            books.lingering.retain(|_, host| *host != self.host);
        }
        books.lost += usize::from(self.owed_a_disconnect);
    }
}

impl Fake {
    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.0)
    }

    /// Scripts one more answer to this call.
    pub(super) fn next(&self, call: Call, act: Act) {
        self.books().next.entry(call).or_default().push_back(act);
    }

    /// Scripts the answer to this host's next call, ahead of the rest of the script.
    pub(super) fn next_at(&self, host: &str, act: Act) {
        self.books().next_at.insert(host.to_owned(), act);
    }

    /// Scripts the answer for when no single one is left.
    pub(super) fn always(&self, call: Call, act: Act) {
        self.books().always.insert(call, act);
    }

    /// Forgets the script.
    pub(super) fn heal(&self) {
        let mut books = self.books();
        books.next.clear();
        books.always.clear();
    }

    pub(super) fn count(&self, call: Call) -> usize {
        self.books().calls.iter().filter(|c| **c == call).count()
    }

    pub(super) fn open(&self) -> Vec<u64> {
        self.books().open.keys().copied().collect()
    }

    pub(super) fn open_to(&self, host: &str) -> usize {
        self.books().open.values().filter(|to| *to == host).count()
    }

    /// Checks that the adapter started and shut down once, and that each connect had its one
    /// disconnect in between.
    #[track_caller]
    pub(super) fn assert_wound_up(&self) {
        let counts = [Call::Start, Call::Shutdown, Call::Disconnect].map(|call| self.count(call));
        let books = self.books();
        assert_eq!(counts, [1, 1, books.opened], "starts, shutdowns, closes");
        assert_eq!((books.open.len(), books.lost), (0, 0), "open, lost");
        assert_eq!(books.calls.first(), Some(&Call::Start));
        assert_eq!(books.calls.last(), Some(&Call::Shutdown));
    }

    pub(super) async fn answer(
        &self,
        call: Call,
        host: &str,
        detail: &str,
    ) -> Result<(), BoxError> {
        let act = {
            let mut books = self.books();
            books.calls.push(call);
            let scripted = books.faulty_host.is_none_or(|faulty| faulty == host);
            let next = books.next.get_mut(&call).filter(|_| scripted);
            let next = next.and_then(VecDeque::pop_front);
            let next = books.next_at.remove(host).or(next);
            next.or(books.always.get(&call).copied().filter(|_| scripted))
        };
        match act.unwrap_or(Act::Succeed) {
            Act::Succeed => {}
            Act::Take(time) => tokio::time::sleep(time).await,
            Act::Fail(kind) => {
                let cause = std::io::Error::other(format!("the server said no{detail}"));
                return Err(Error::from_source(kind, cause).into());
            }
            Act::Hang => std::future::pending().await,
            // Unlike `panic!`, this prints nothing.
            Act::Panic => std::panic::resume_unwind(Box::new("scripted")),
        }
        Ok(())
    }

    /// Answers `N rows` with that many records, `echo WORD` with the word, and anything else with
    /// the connection's id.
    async fn exchange(
        &self,
        link: &mut Link,
        request: &mut Request,
        reply: &ReplyWriter,
    ) -> Result<(), BoxError> {
        assert!(!link.soiled, "a request was given a dirty connection");
        self.books().statements.push(request.what().to_owned());
        let mut stored = 0;
        if let Some(mut body) = request.take_body() {
            while body.next().await.transpose()?.is_some() {
                stored += 1;
            }
        }
        reply.set_rows_affected(stored);
        link.soiled = true;
        if request.what() == "set" {
            link.used_by = Some(User::Request);
        }
        let rows = request.what().strip_suffix(" rows");
        for row in 0..rows.map_or(Ok(0), str::parse::<i64>)? {
            reply.send(Record::new().with("row", row)).await;
        }
        let (word, round_trip) = (
            request.what().strip_prefix("echo "),
            self.books().round_trip,
        );
        if word.is_some() && !round_trip.is_zero() {
            tokio::time::sleep(round_trip).await;
        }
        let outcome = self.answer(Call::Request, &link.host, "").await;
        link.soiled = false;
        outcome?;
        if let Some(word) = word {
            self.books().ran.push(word.to_owned());
            reply.send(word.as_bytes().to_vec()).await;
        } else if rows.is_none() {
            reply.send(link.id.to_string().into_bytes()).await;
        }
        Ok(())
    }
}

impl Adapter for Fake {
    const NAME: &'static str = "fake";
    const PARAMETERS: &'static [Parameter] = &[Parameter::new(
        "flavour",
        Place::Setting,
        ParameterKind::Text,
    )];

    /// The credentials, and the host in lower case.
    type Params = (String, String);
    type Connection = Link;

    fn parse(&self, address: &Address<'_>) -> Result<Self::Params, BoxError> {
        let url = address.url();
        // Quotes the URL, as a careless driver would.
        let rest = (url.strip_prefix("fake://")).ok_or_else(|| format!("cannot parse {url}"))?;
        let (credentials, host) = rest.rsplit_once('@').unwrap_or(("", rest));
        let host = host.trim_end_matches('/').to_lowercase();
        Ok((credentials.to_owned(), host))
    }

    async fn connect(&self, context: &ConnectContext<'_, Self::Params>) -> Result<Link, BoxError> {
        let (credentials, hosts) = context.params();
        let host = &hosts.split(',').nth(context.host()).unwrap().to_owned();
        let password = context.password().unwrap_or(credentials);
        let id = {
            let books = &mut *self.books();
            books.last_id += 1;
            books.open.insert(books.last_id, host.clone());
            books.peak = books.peak.max(books.open.len());
            books.passwords.push(password.to_owned());
            books.last_id
        };
        let mut link = Link {
            id,
            soiled: false,
            in_transaction: false,
            used_by: None,
            runs_on: false,
            reset: context.reset(),
            host: host.clone(),
            unanswered: true,
            demoted: false,
            owed_a_disconnect: false,
            server: self.clone(),
        };
        let to = (!password.is_empty()).then(|| format!(" to {password}"));
        self.answer(Call::Connect, host, &to.unwrap_or_default())
            .await?;
        (link.owed_a_disconnect, link.unanswered) = (true, false);
        self.books().opened += 1;
        Ok(link)
    }

    fn hosts(&self, (_, hosts): &Self::Params) -> usize {
        hosts.split(',').count()
    }

    fn session_id(&self, link: &Link) -> Option<String> {
        Some(format!("s{}", link.id))
    }

    async fn ping(&self, link: &mut Link) -> Result<(), BoxError> {
        self.answer(Call::Ping, &link.host, "").await
    }

    async fn start(&self) -> Result<(), BoxError> {
        self.answer(Call::Start, "", "").await
    }

    async fn shutdown(&self) {
        let _ = self.answer(Call::Shutdown, "", "").await;
    }

    async fn disconnect(&self, mut link: Link) {
        link.owed_a_disconnect = false;
        let _ = self.answer(Call::Disconnect, &link.host, "").await;
    }

    async fn reset(&self, link: &mut Link) -> Result<(), BoxError> {
        self.answer(Call::Reset, &link.host, "").await?;
        (link.soiled, link.in_transaction, link.used_by) = (false, false, None);
        Ok(())
    }

    fn reset_ahead(&self, link: &mut Link) -> bool {
        let act = self.books().ahead;
        match act {
            Some(Act::Succeed) => link.used_by = None,
            Some(Act::Panic) => std::panic::resume_unwind(Box::new("scripted")),
            _ => return false,
        }
        self.books().taken_over += 1;
        true
    }

    fn session(&self, link: &mut Link) -> Option<Session> {
        let (mut books, key) = (self.books(), link.id.to_string());
        books
            .has_sessions
            .then(|| match link.runs_on || link.soiled {
                true => {
                    books.lingering.insert(link.id, link.host.clone());
                    Session::abandoned(key)
                }
                false => Session::idle(key),
            })
    }

    async fn end_session(&self, control: &mut Link, key: &str) -> Result<bool, BoxError> {
        self.books().controls.insert(control.id);
        control.unanswered = true;
        self.answer(Call::EndSession, &control.host, "").await?;
        control.unanswered = false;
        let mut books = self.books();
        if !books.refuses_to_end {
            let host = books.lingering.remove(&key.parse()?);
            assert!(host.is_none_or(|host| host == control.host));
        }
        Ok(!books.refuses_to_end)
    }

    async fn execute(&self, link: &mut Link, statement: &str) -> Result<(), BoxError> {
        self.books().statements.push(statement.to_owned());
        link.demoted = statement == "write" && self.books().read_only.contains(&*link.host);
        if link.demoted {
            return Err(Error::new(ErrorKind::Request, "read-only").into());
        }
        self.answer(Call::Execute, &link.host, "").await
    }

    fn inspect(&self, link: &mut Link) -> Condition {
        match (self.books().cut.contains(&link.id), link.in_transaction) {
            _ if link.demoted => Condition::Demoted,
            (true, _) => Condition::Broken,
            (false, true) => Condition::Dirty,
            (false, false) if link.used_by.is_some() => Condition::Used,
            (false, false) => Condition::Clean,
        }
    }

    fn as_get(&self) -> Option<&dyn Get<Link>> {
        Some(self)
    }

    fn as_share(&self) -> Option<&dyn Share<Link>> {
        self.books().sharing.map(|_| self as _)
    }

    fn as_put(&self) -> Option<&dyn Put<Link>> {
        Some(self)
    }
}

impl Get<Link> for Fake {
    fn get<'a>(
        &'a self,
        link: &'a mut Link,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(self.exchange(link, request, reply))
    }
}

impl Put<Link> for Fake {
    fn put<'a>(
        &'a self,
        link: &'a mut Link,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        if self.books().read_only.contains(&*link.host) {
            link.demoted = true;
            return Box::pin(async { Err(Error::new(ErrorKind::Connection, "read-only").into()) });
        }
        Box::pin(self.exchange(link, request, reply))
    }
}
