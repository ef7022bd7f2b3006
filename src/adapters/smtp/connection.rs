//! One session, and the mail transactions on it.

use std::fmt::{self, Display};
use std::iter;

use lettre::Address;
use lettre::transport::smtp::Error as DriverError;
use lettre::transport::smtp::commands::{Data, Mail, Noop, Quit, Rcpt, Rset};
use lettre::transport::smtp::extension::{Extension, MailBodyParameter, MailParameter};
use lettre::transport::smtp::response::Response;

use super::content::with_crlf;
use super::failure::{Refusal, lost};
use super::greeting::Session;
use super::heading::Fields;
use super::mailbox::{self, Envelope};
use super::params::Params;
use crate::adapter::Condition;
use crate::adapters::dial;
use crate::adapters::text::{bad_request, printable};
use crate::{Error, ErrorKind, Result};

/// How much of a message is written between two signs of progress.
const PIECE: usize = 64 * 1024;

/// RFC 5321, section 4.5.3.1.6, without the line break.
const LONGEST_LINE: usize = 998;

/// How many refused recipients an error names.
const NAMED: usize = 10;

/// A session with a mail server, as a lease holds it.
pub struct Connection {
    pub(super) session: Session,
    state: State,
    pub(super) defaults: Fields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    /// The server may hold an envelope, which RSET clears.
    Begun,
    /// An exchange is under way, or was left unfinished. SMTP cannot call one off but by closing.
    Unsure,
}

/// What the server said to one command.
type Answer = Result<Response, Refusal>;

impl Connection {
    /// Sends a message that is already complete with its headers, such as a signed one, to all of
    /// `to` or to none. Only its line endings change, to CRLF. An empty `from` asks for no bounce.
    /// Gives the server's reply, which usually holds its id for the message.
    ///
    /// # Cancel safety
    ///
    /// The message may or may not have been sent, and the connection is closed on its return.
    pub async fn send(&mut self, from: &str, to: &[&str], message: &[u8]) -> Result<String> {
        let sender = (!from.is_empty()).then(|| mailbox::address("from", from));
        let recipients = to.iter().map(|one| mailbox::address("to", one));
        let envelope = Envelope::new(sender.transpose()?, recipients.collect::<Result<Vec<_>>>()?)?;
        self.begin(&envelope, !message.is_ascii(), || ()).await?;
        self.deliver(&with_crlf(message), || ()).await
    }

    pub(super) async fn open(params: &Params, password: Option<&str>) -> Result<Self> {
        Ok(Self {
            session: Session::open(params, password).await?,
            state: State::Idle,
            defaults: params.defaults.clone(),
        })
    }

    /// Has the server accept the sender and every recipient.
    pub(super) async fn begin(
        &mut self,
        envelope: &Envelope,
        eight_bit: bool,
        progress: impl Fn(),
    ) -> Result<()> {
        let mut parameters = Vec::new();
        if envelope.is_international {
            self.require(
                Extension::SmtpUtfEight,
                "an address is not ASCII before its `@`",
            )?;
            parameters.push(MailParameter::SmtpUtfEight);
        }
        if envelope.is_international || eight_bit {
            self.require(Extension::EightBitMime, "the message is not ASCII")?;
            parameters.push(MailParameter::Body(MailBodyParameter::EightBitMime));
        }
        if self.state == State::Begun {
            self.reset().await?;
        }
        let mail = Mail::new(envelope.sender.clone(), parameters);
        if let Err(refusal) = self.ask(mail, State::Begun).await? {
            let sender = envelope.sender.as_ref().map_or("<>", Address::as_ref);
            return Err(refused(refusal, &format!("the sender {sender}")));
        }
        let mut refusals = Vec::new();
        for recipient in &envelope.recipients {
            progress();
            let command = Rcpt::new(recipient.clone(), Vec::new());
            if let Err(refusal) = self.ask(command, State::Begun).await? {
                refusals.push((recipient, refusal));
                // Servers slow down or hang up on a client that goes on after many errors.
                if refusals.len() == NAMED || self.state == State::Unsure {
                    break;
                }
            }
        }
        let lines: Vec<_> = (refusals.iter())
            .map(|(recipient, refusal)| refusal.describe(&format!("the recipient {recipient}")))
            .collect();
        // One permanent refusal dooms the message, whatever becomes of the temporary ones.
        match refusals
            .into_iter()
            .min_by_key(|(_, one)| one.is_temporary())
        {
            None => Ok(()),
            Some((_, refusal)) => {
                let message = format!("{}; nobody was sent the message", lines.join("; "));
                let kind = refusal.kind();
                Err(refusal.worded(kind, message))
            }
        }
    }

    /// Sends the message of the envelope that has [begun](Self::begin). Its lines end in CRLF.
    pub(super) async fn deliver(&mut self, message: &[u8], progress: impl Fn()) -> Result<String> {
        if let Some(largest) = self.session.largest.filter(|most| message.len() > *most) {
            return Err(bad_request(format!(
                "the message has {} bytes once encoded, and the server takes at most {largest}",
                message.len()
            )));
        }
        let mut lines = message.split(|byte| *byte == b'\n');
        if lines.any(|line| line.strip_suffix(b"\r").unwrap_or(line).len() > LONGEST_LINE) {
            return Err(bad_request(format!(
                "the message has a line of more than {LONGEST_LINE} bytes, which SMTP does not \
                 carry; a header can be folded only at a space"
            )));
        }
        match self.ask(Data, State::Begun).await? {
            Ok(reply) if reply.has_code(354) => self.state = State::Unsure,
            Ok(reply) => return Err(self.out_of_step(ErrorKind::Connection, &reply)),
            Err(refusal) => return Err(refused(refusal, "the message")),
        }
        // The driver writes the final dot once it has run out of pieces.
        let mut ended = false;
        let pieces = (message.chunks(PIECE).inspect(|_| progress())).chain(iter::from_fn(|| {
            ended = true;
            None
        }));
        let outcome = self.session.client.message_iter(pieces).await;
        match self.settle(outcome, State::Idle) {
            Ok(Ok(reply)) if is_done(&reply) => Ok(wording(&reply)),
            Ok(Ok(reply)) => Err(self.out_of_step(ErrorKind::OutcomeUnknown, &reply)),
            Ok(Err(refusal)) => Err(refused(refusal, "the message")),
            Err(error) if ended => {
                let when = "after the whole message, so it is unknown whether that was sent";
                Err(lost(ErrorKind::OutcomeUnknown, when, error))
            }
            Err(error) => {
                let when = "within the message, so that was not sent";
                Err(lost(ErrorKind::Connection, when, error))
            }
        }
    }

    pub(super) async fn ping(&mut self) -> Result<()> {
        self.insist(Noop, self.state).await
    }

    pub(super) async fn reset(&mut self) -> Result<()> {
        self.insist(Rset, State::Idle).await
    }

    pub(super) fn condition(&self) -> Condition {
        match self.state {
            State::Unsure => Condition::Broken,
            _ if self.session.wire.has_spoken() => Condition::Broken,
            State::Begun => Condition::Dirty,
            State::Idle => Condition::Clean,
        }
    }

    /// What the greeting says after the server's host name.
    pub(super) fn software(&self) -> Option<String> {
        let (_, software) = self.session.banner.split_once(' ')?;
        Some(software.trim().to_owned()).filter(|software| !software.is_empty())
    }

    pub(super) async fn close(mut self) {
        let _ = self.ask(Quit, State::Unsure).await;
        dial::close(Box::new(self.session.wire)).await;
    }

    fn require(&self, extension: Extension, because: &str) -> Result<()> {
        match self.session.offers(extension) {
            true => Ok(()),
            false => Err(bad_request(format!(
                "{because}, and the server does not offer {extension}"
            ))),
        }
    }

    /// Runs a command that no working session refuses.
    async fn insist(&mut self, command: impl Display + Copy, then: State) -> Result<()> {
        match self.ask(command, then).await? {
            Ok(reply) if is_done(&reply) => Ok(()),
            Ok(reply) => Err(self.out_of_step(ErrorKind::Connection, &reply)),
            Err(refusal) => {
                self.state = State::Unsure;
                Err(refusal.into_error(ErrorKind::Connection, command.to_string().trim_end()))
            }
        }
    }

    /// Runs a command that sends no mail.
    async fn ask(&mut self, command: impl Display, then: State) -> Result<Answer> {
        if std::mem::replace(&mut self.state, State::Unsure) == State::Unsure {
            let message = "an earlier exchange on this connection was left unfinished";
            return Err(Error::new(ErrorKind::Connection, message));
        }
        let outcome = self.session.client.command(command).await;
        let answer = self.settle(outcome, then);
        answer.map_err(|error| lost(ErrorKind::Connection, "before any message was sent", error))
    }

    fn settle(
        &mut self,
        outcome: Result<Response, DriverError>,
        then: State,
    ) -> Result<Answer, DriverError> {
        let answer = match outcome {
            Ok(reply) => Ok(reply),
            Err(error) => Err(Refusal::of(&error).ok_or(error)?),
        };
        if !answer.as_ref().is_err_and(Refusal::is_farewell) {
            self.state = then;
        }
        Ok(answer)
    }

    fn out_of_step(&mut self, kind: ErrorKind, reply: &Response) -> Error {
        self.state = State::Unsure;
        Error::new(
            kind,
            format!("the server's reply is out of turn: {}", wording(reply)),
        )
    }
}

fn is_done(reply: &Response) -> bool {
    u16::from(reply.code()) < 300
}

fn wording(reply: &Response) -> String {
    let text: Vec<_> = reply.message().collect();
    printable(&format!("{} {}", reply.code(), text.join(" ")))
}

fn refused(refusal: Refusal, what: &str) -> Error {
    let kind = refusal.kind();
    refusal.into_error(kind, what)
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}
