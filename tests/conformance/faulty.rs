//! An adapter with one fault at a time, and its server in memory.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::task::yield_now;
use tollgate::adapter::{
    Address, BoxFuture, Condition, ConnectContext, Get, Put, ReplyWriter, Transact,
};
use tollgate::{Adapter, BoxError, Error, ErrorKind, Request};

pub const PASSWORD: &str = "right-word";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    SharesOneSocket,
    DisconnectLeaks,
    DisconnectHangs,
    DisconnectCommits,
    PingFails,
    PingLeavesDirt,
    PingAsksNothing,
    GetBreaks,
    GetIsWrong,
    PutIsLost,
    PutIgnoresTransaction,
    CommitRollsBack,
    RollbackCommits,
    ResetKeepsState,
    ResetKeepsTransaction,
    ResetFails,
    NoReset,
    /// `inspect` does not see a setting that a holder has made.
    OverlooksState,
    /// `inspect` does not see that this kind of answer is owed to a holder.
    Overlooks(Answer),
    /// The reset forgets a slow request, and the server goes on with it.
    CancelsNothing,
    /// The reset cancels a slow request, and leaves its error to be read.
    CancelLeavesError,
    TakesAnyPassword,
    PasswordIsConnectionError,
    SourceShowsPassword,
    /// This call blames the request for a dead connection.
    Blames(&'static str),
    /// Dropping this call at its second await leaves a reply that nothing clears.
    Unsafe(&'static str),
    /// Dropping this call at its second await leaves a socket open.
    Leaks(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Number,
    Error,
    /// That of a request which runs until it is cancelled.
    Never,
}

#[derive(Default)]
pub struct State {
    pub running: usize,
    pub open: usize,
    pub restarts: usize,
    pub stored: BTreeSet<i64>,
}

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<State>>);

impl Server {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

pub struct Faulty(pub Fault, pub Server);

pub struct Link {
    server: Server,
    born: usize,
    pub setting: bool,
    transaction: Option<Vec<i64>>,
    condition: Option<Condition>,
    out_of_step: bool,
    leaks: bool,
    /// What has been asked for and not read, with the number that was sent.
    owed: Option<(Answer, i64)>,
    /// An answer on its way that the adapter does not know of.
    stale: Option<(Answer, i64)>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cancel();
        self.server.state().open -= usize::from(!self.leaks);
    }
}

#[derive(Debug)]
struct Refused(#[expect(dead_code, reason = "`Debug` shows it")] String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("refused")
    }
}

impl std::error::Error for Refused {}

type Done<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl Faulty {
    async fn round_trip(&self, link: &mut Link, call: &'static str) -> Result<(), BoxError> {
        yield_now().await;
        let before = (link.out_of_step, link.leaks);
        link.out_of_step |= self.0 == Fault::Unsafe(call);
        link.leaks |= self.0 == Fault::Leaks(call);
        yield_now().await;
        (link.out_of_step, link.leaks) = before;
        let kind = match self.0 {
            _ if link.born == self.1.state().restarts => return Ok(()),
            fault if fault == Fault::Blames(call) => ErrorKind::Request,
            _ => ErrorKind::OutcomeUnknown,
        };
        Err(Error::new(kind, "the server has gone").into())
    }

    fn end(&self, link: &mut Link, keep: bool) {
        let puts = link.transaction.take().filter(|_| keep);
        self.1.state().stored.extend(puts.unwrap_or_default());
    }
}

impl Adapter for Faulty {
    const NAME: &'static str = "faulty";

    /// The password.
    type Params = String;
    type Connection = Link;

    fn parse(&self, _: &Address<'_>) -> Result<String, BoxError> {
        Err("it takes params only".into())
    }

    async fn connect(&self, context: &ConnectContext<'_, String>) -> Result<Link, BoxError> {
        let refusal = Error::new(ErrorKind::Authentication, "refused");
        match (context.params(), self.0) {
            (word, fault) if word == PASSWORD || fault == Fault::TakesAnyPassword => {}
            (_, Fault::PasswordIsConnectionError) => return Err("refused".into()),
            (word, Fault::SourceShowsPassword) => {
                return Err(refusal.with_source(Refused(word.clone())).into());
            }
            _ => return Err(refusal.into()),
        }
        let mut link = Link::open(&self.1, self.0 == Fault::SharesOneSocket);
        self.round_trip(&mut link, "connect").await?;
        Ok(link)
    }

    async fn ping(&self, link: &mut Link) -> Result<(), BoxError> {
        match self.0 {
            Fault::PingFails => return Err("no answer".into()),
            Fault::PingAsksNothing => return Ok(()),
            Fault::PingLeavesDirt => link.condition = Some(Condition::Dirty),
            _ => {}
        }
        self.round_trip(link, "ping").await
    }

    async fn disconnect(&self, mut link: Link) {
        link.leaks |= self.0 == Fault::DisconnectLeaks;
        self.end(&mut link, self.0 == Fault::DisconnectCommits);
        if self.0 == Fault::DisconnectHangs {
            std::future::pending().await
        }
    }

    async fn reset(&self, link: &mut Link) -> Result<(), BoxError> {
        match self.0 {
            Fault::ResetFails => return Err("no answer".into()),
            Fault::NoReset => return Err(Error::new(ErrorKind::Unsupported, "none").into()),
            Fault::ResetKeepsTransaction => {}
            _ => link.transaction = None,
        }
        match self.0 {
            Fault::CancelsNothing => link.owed = None,
            Fault::CancelLeavesError if link.cancel() => link.stale = Some((Answer::Error, 0)),
            _ => _ = link.cancel(),
        }
        link.setting &= self.0 == Fault::ResetKeepsState;
        link.condition = None;
        self.round_trip(link, "reset").await
    }

    fn inspect(&self, link: &mut Link) -> Condition {
        let sees_state = !matches!(self.0, Fault::OverlooksState | Fault::ResetKeepsState);
        let owed = (link.owed).filter(|(answer, _)| self.0 != Fault::Overlooks(*answer));
        link.condition.unwrap_or(match owed {
            Some(_) => Condition::Dirty,
            None if link.setting && sees_state => Condition::Used,
            None => Condition::Clean,
        })
    }

    fn as_get(&self) -> Option<&dyn Get<Link>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<Link>> {
        Some(self)
    }

    fn as_transact(&self, _: &String) -> Option<&dyn Transact<Link>> {
        Some(self)
    }
}

impl Link {
    /// A holder's request, which reads the first answer that is on its way.
    pub async fn ask(&mut self, answer: Answer, number: i64) -> Result<i64, BoxError> {
        let earlier = self.stale.take().or(self.owed.replace((answer, number)));
        if answer == Answer::Never {
            self.server.state().running += 1;
            std::future::pending::<()>().await;
        }
        yield_now().await;
        self.owed = None;
        match earlier.unwrap_or((answer, number)) {
            (Answer::Number, number) => Ok(number),
            _ => Err("a duplicate key".into()),
        }
    }

    /// Says whether a slow request was running.
    fn cancel(&mut self) -> bool {
        let was_running = matches!(self.owed.take(), Some((Answer::Never, _)));
        self.server.state().running -= usize::from(was_running);
        was_running
    }

    fn open(server: &Server, shares: bool) -> Self {
        let mut state = server.state();
        let shared = shares && state.open > 0;
        state.open += usize::from(!shared);
        Self {
            server: server.clone(),
            born: state.restarts,
            setting: false,
            transaction: None,
            condition: None,
            out_of_step: false,
            leaks: shared,
            owed: None,
            stale: None,
        }
    }
}

impl Get<Link> for Faulty {
    fn get<'a>(
        &'a self,
        link: &'a mut Link,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Done<'a> {
        Box::pin(async {
            if request.what() == "slow" {
                link.ask(Answer::Never, 0).await?;
            }
            self.round_trip(link, "get").await?;
            link.condition = (self.0 == Fault::GetBreaks).then_some(Condition::Broken);
            let is_wrong = link.out_of_step || self.0 == Fault::GetIsWrong;
            let answer = if is_wrong { "?" } else { request.what() };
            reply.send(answer.as_bytes().to_vec()).await;
            Ok(())
        })
    }
}

impl Put<Link> for Faulty {
    fn put<'a>(
        &'a self,
        link: &'a mut Link,
        request: &'a mut Request,
        _: &'a ReplyWriter,
    ) -> Done<'a> {
        Box::pin(async {
            self.round_trip(link, "put").await?;
            let number = request.what().parse()?;
            match (&mut link.transaction, self.0) {
                (_, Fault::PutIsLost) => {}
                (None, _) | (_, Fault::PutIgnoresTransaction) => {
                    self.1.state().stored.extend([number])
                }
                (Some(puts), _) => puts.push(number),
            }
            Ok(())
        })
    }
}

impl Transact<Link> for Faulty {
    fn begin<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        link.transaction.get_or_insert_default();
        Box::pin(self.round_trip(link, "begin"))
    }

    fn commit<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        self.end(link, self.0 != Fault::CommitRollsBack);
        Box::pin(self.round_trip(link, "commit"))
    }

    fn acknowledge<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        Box::pin(self.round_trip(link, "acknowledgement"))
    }

    fn rollback<'a>(&'a self, link: &'a mut Link) -> Done<'a> {
        self.end(link, self.0 == Fault::RollbackCommits);
        Box::pin(self.round_trip(link, "rollback"))
    }
}
