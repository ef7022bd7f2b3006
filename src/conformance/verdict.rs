//! The checks by name, and what the failed ones saw.

use std::fmt;

/// One thing that a [`Kit`](super::Kit) checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Check {
    /// The name, the schemes and the [parameters](crate::Adapter::PARAMETERS) are well-formed and
    /// distinct. Each parameter has an `about` and a default of its kind, and a password is `secret`.
    Parameters,
    /// Each connect opens a connection at the server, and each disconnect closes one. It needs
    /// [`connections`](super::Kit::connections).
    Pairing,
    /// Pings succeed, and leave their connection fit for use.
    Ping,
    /// A get has the right reply. An adapter with gets needs [`get`](super::Kit::get).
    Get,
    /// A put takes effect. An adapter with puts needs [`put`](super::Kit::put).
    Put,
    /// Callers who come one after another share one connection.
    Reuse,
    /// A holder's state does not reach the next one, with default settings and whether or not the
    /// lease is marked dirty. It needs [`dirty`](super::Kit::dirty).
    Reset,
    /// Where the resource has transactions, a scope's put takes effect at the commit, and not
    /// after a rollback, a drop or a disconnect.
    Transactions,
    /// Whatever call is dropped, after however many polls, the next caller of a pool of one gets
    /// its own right reply, and no connection is left behind. The calls include those that
    /// [`dirty`](super::Kit::dirty) and [`through_lease`](super::Kit::through_lease) make.
    ///
    /// It drops each connect, ping, reset, get, put and step of a transaction after 0, 1, 2… polls,
    /// until the call has finished in time on three tries.
    Cancellation,
    /// Wrong credentials fail as [`Authentication`](crate::ErrorKind::Authentication) and are not
    /// shown. It needs [`wrong_password`](super::Kit::wrong_password).
    WrongPassword,
    /// A dead connection fails its ping, a request on one fails as a lost connection, and the pool
    /// recovers. It needs [`restart`](super::Kit::restart).
    Restart,
    /// A request that is abandoned stops running on the server, whether or not a next caller is
    /// waiting, and that caller is served rightly. It runs each [`slow`](super::Kit::slow) and
    /// [`slow_get`](super::Kit::slow_get).
    Abandonment,
}

impl Check {
    pub(super) const ALL: [Self; 12] = [
        Self::Parameters,
        Self::Pairing,
        Self::Ping,
        Self::Get,
        Self::Put,
        Self::Reuse,
        Self::Reset,
        Self::Transactions,
        Self::Cancellation,
        Self::Abandonment,
        Self::WrongPassword,
        Self::Restart,
    ];
}

/// The checks that an adapter failed.
pub struct Failures {
    pub(super) adapter: &'static str,
    pub(super) failed: Vec<(Check, String)>,
}

impl Failures {
    /// Each failed check, with what it saw.
    pub fn iter(&self) -> impl Iterator<Item = (Check, &str)> {
        self.failed.iter().map(|(check, seen)| (*check, &**seen))
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the `{}` adapter does not conform", self.adapter)?;
        self.iter()
            .try_for_each(|(check, seen)| write!(f, "\n  {check:?}: {seen}"))
    }
}

/// Reads like the text, because `unwrap` prints this form.
impl fmt::Debug for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failures {}

/// The outcome of a step, whose error says what was seen.
pub(super) type Seen<T = ()> = Result<T, String>;

pub(super) trait OrSay<T> {
    /// Puts `what` before the error.
    fn or_say(self, what: &str) -> Seen<T>;
}

impl<T, E: fmt::Display> OrSay<T> for Result<T, E> {
    fn or_say(self, what: &str) -> Seen<T> {
        self.map_err(|error| format!("{what}: {error}"))
    }
}

pub(super) fn require(holds: bool, otherwise: impl Into<String>) -> Seen {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

/// What the author has given through the kit's `method`.
pub(super) fn given<'a, T>(input: &'a Option<T>, method: &str) -> Seen<&'a T> {
    let missing = || format!("it needs `Kit::{method}`, or `Kit::waive` with a reason");
    input.as_ref().ok_or_else(missing)
}
