//! The code of a program's own that runs inside a flow.

use futures_util::future::join_all;

use super::{Counts, Flow, Parcel};
use crate::{Broker, Error, Result};

/// A flow's own code, with state of its own. One method runs at a time, and each has a default.
/// `()` is a step, and so is a function from a [`Parcel`] to a future of its [`Output`].
///
/// ```
/// use tollgate::flow::{Output, Parcel, Step};
/// use tollgate::Result;
///
/// /// Ends the flow after the batch that holds the thousandth parcel.
/// struct Sample(u32);
///
/// impl Step for Sample {
///     async fn process(&mut self, parcel: Parcel) -> Result<Output> {
///         self.0 += 1;
///         let output = Output::from(parcel);
///         Ok(if self.0 == 1000 { output.and_stop() } else { output })
///     }
/// }
/// ```
#[allow(unused_variables, reason = "the defaults name what they are given")]
pub trait Step: Send + 'static {
    /// Whether [`process`](Self::process) is called. A step that only watches sets it to false, so
    /// that files of any size can stream past it.
    const PROCESSES: bool = true;

    /// Runs once, before anything is read. An error ends the flow.
    fn start(&mut self, broker: &Broker) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Turns one parcel into those that go on. It sees a parcel again after a rollback or a crash.
    ///
    /// # Errors
    ///
    /// The [kind](crate::ErrorKind) decides:
    ///
    /// | kind | the flow |
    /// | --- | --- |
    /// | `Request`, `Internal`, or a panic | sends the parcel to `failed` |
    /// | `Connection`, `Timeout`, `Overloaded` | waits, and calls again for as long as it takes |
    /// | `OutcomeUnknown` | calls again, up to `attempts` times |
    /// | any other | stops at once, and the source keeps the batch |
    fn process(&mut self, parcel: Parcel) -> impl Future<Output = Result<Output>> + Send {
        async { Ok(parcel.into()) }
    }

    /// Hears the outcome of each put to the destination, and of a commit that fails.
    fn after_put(&mut self, put: Put<'_>) -> impl Future<Output = Next> + Send {
        async { Next::Continue }
    }

    /// Decides about a batch, once, before any of it is committed. The counts are the batch's so
    /// far. What a destination without transactions has taken cannot be rolled back.
    fn before_commit(&mut self, batch: Counts) -> impl Future<Output = Decision> + Send {
        async { Decision::Commit }
    }

    /// Runs after every `quiet_after` empty polls. By default it pings the flow's resources.
    fn quiet(&mut self, quiet: Quiet<'_>) -> impl Future<Output = Next> + Send {
        async move {
            if let Err(error) = quiet.ping().await {
                tollgate_actors::log!(warn, flow = quiet.flow.name, %error, "a ping failed");
            }
            Next::Continue
        }
    }

    /// Runs once at the end, also after an error or a panic, and after a `start` that failed.
    fn shutdown(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

impl Step for () {
    const PROCESSES: bool = false;
}

impl<F, T> Step for F
where
    F: FnMut(Parcel) -> T + Send + 'static,
    T: Future<Output = Result<Output>> + Send,
{
    fn process(&mut self, parcel: Parcel) -> impl Future<Output = Result<Output>> + Send {
        self(parcel)
    }
}

/// What a step makes of one parcel: one, several, or by default none.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Output {
    pub(super) parcels: Vec<Parcel>,
    pub(super) next: Next,
}

impl Output {
    /// Also ends the flow, once the rest of this batch is processed and delivered.
    pub fn and_stop(mut self) -> Self {
        self.next = Next::Stop;
        self
    }
}

impl From<Parcel> for Output {
    fn from(parcel: Parcel) -> Self {
        Self::from_iter([parcel])
    }
}

impl FromIterator<Parcel> for Output {
    fn from_iter<I: IntoIterator<Item = Parcel>>(parcels: I) -> Self {
        Self {
            parcels: parcels.into_iter().collect(),
            next: Next::Continue,
        }
    }
}

/// Whether a flow goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// It goes on.
    #[default]
    Continue,
    /// It finishes its batch, and ends.
    Stop,
}

/// What becomes of a batch at its commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// It is committed, and then the source is acknowledged.
    Commit,
    /// It is rolled back, and the source gives it again.
    RollBack,
    /// It is rolled back, the source keeps it, and the flow ends.
    RollBackAndStop,
}

/// The outcome of one put.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Put<'a> {
    /// What was put. It is empty for a file that is too large to hold.
    pub parcels: &'a [Parcel],
    /// Why it failed, if it did.
    pub error: Option<&'a Error>,
}

/// A flow whose source has been empty for a while.
#[derive(Clone, Copy, Debug)]
pub struct Quiet<'a> {
    pub(super) flow: &'a Flow,
    pub(super) broker: &'a Broker,
    pub(super) empty_polls: u64,
}

impl Quiet<'_> {
    /// How many polls in a row have found nothing.
    pub fn empty_polls(&self) -> u64 {
        self.empty_polls
    }

    /// Pings each of the flow's resources.
    ///
    /// # Errors
    ///
    /// The first that fails.
    pub async fn ping(&self) -> Result<()> {
        let names = self.flow.resources().into_iter();
        let pings = names.map(|name| self.broker.ready(name));
        join_all(pings).await.into_iter().collect()
    }
}
