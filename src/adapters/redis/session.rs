//! What commands do to a connection, and what is left of that at its return.

use redis::{Arg, Cmd, Value};

use super::stateless::is_stateless;
use crate::adapter::Condition;

/// The longest name that is looked up, in bytes.
pub(super) const LONGEST_NAME: usize = 32;

/// How many unlisted commands one reset asks the server about.
const MOST_UNLISTED: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    None,
    /// May fail after some of its writes.
    Script,
    /// May wait for as long as it likes, and take an element at the end of that.
    Block,
    /// Blocks until the connection's earlier writes are on replicas or on disk.
    Wait,
    /// `MULTI` or `WATCH`.
    Begin,
    Exec,
    /// `DISCARD` or `UNWATCH`.
    Abandon,
    Change(Change),
    /// A module's, a renamed or a new command, which may do any of these.
    Unlisted,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    #[default]
    None,
    /// `RESET` undoes it.
    Passing,
    /// Nothing says that `RESET` undoes it.
    Lasting,
}

impl Effect {
    /// Fails with the reason for a command that would not get exactly one reply.
    pub(super) fn of(command: &Cmd) -> Result<Self, String> {
        let mut words = command.args_iter();
        let mut buffers = [[0; LONGEST_NAME]; 2];
        let [first, second] = &mut buffers;
        let name = upper_case(words.next().ok_or("the command is empty")?, first);
        let subcommand = words.next().map_or("", |word| upper_case(word, second));
        let refuse = |name: &str, cause: &str| Err(format!("`{name}` is refused, because {cause}"));
        let taken = "it takes the connection over; give it one of its own, outside the pool";
        Ok(match name {
            "SUBSCRIBE" | "PSUBSCRIBE" => {
                return refuse(
                    name,
                    "it takes the connection over; use `Broker::subscribe`",
                );
            }
            "SSUBSCRIBE" | "MONITOR" | "SYNC" | "PSYNC" | "REPLCONF" => return refuse(name, taken),
            "UNSUBSCRIBE" | "PUNSUBSCRIBE" | "SUNSUBSCRIBE" => {
                return refuse(name, "a pooled connection has no subscriptions");
            }
            "QUIT" => return refuse(name, "the pool closes its connections; discard the lease"),
            "SCRIPT" if subcommand == "DEBUG" => return refuse("SCRIPT DEBUG", taken),
            "SCRIPT" => Self::None,
            "CLIENT" => match subcommand {
                "REPLY" => return refuse("CLIENT REPLY", "the pool needs each command answered"),
                "ID" | "INFO" | "LIST" | "GETNAME" | "GETREDIR" | "TRACKINGINFO" | "PAUSE"
                | "UNPAUSE" | "UNBLOCK" => Self::None,
                // `KILL` may hit its own connection, which the reset then finds closed.
                "SETNAME" | "TRACKING" | "CACHING" | "KILL" => Self::Change(Change::Passing),
                _ => Self::Change(Change::Lasting),
            },
            "SELECT" | "AUTH" | "HELLO" | "RESET" | "READONLY" | "READWRITE" | "ASKING" => {
                Self::Change(Change::Passing)
            }
            "MULTI" | "WATCH" => Self::Begin,
            "EXEC" => Self::Exec,
            "DISCARD" | "UNWATCH" => Self::Abandon,
            "EVAL" | "EVALSHA" | "FCALL" => Self::Script,
            "BLPOP" | "BRPOP" | "BRPOPLPUSH" | "BLMOVE" | "BLMPOP" | "BZPOPMIN" | "BZPOPMAX"
            | "BZMPOP" => Self::Block,
            "XREAD" | "XREADGROUP" => {
                let is_block = |word| upper_case(word, &mut [0; 5]) == "BLOCK";
                match command.args_iter().any(is_block) {
                    true => Self::Block,
                    false => Self::None,
                }
            }
            "WAIT" | "WAITAOF" => Self::Wait,
            name if is_stateless(name) => Self::None,
            _ => Self::Unlisted,
        })
    }
}

/// Fails with the reason for a command that only bears on later ones. Those of a get or put may
/// go to another connection, or follow a reset.
pub(super) fn check_stands_alone(command: &Cmd) -> Result<(), String> {
    let (first, mut buffer) = (command.args_iter().next(), [0; LONGEST_NAME]);
    let name = first.map_or("", |word| upper_case(word, &mut buffer));
    let advice = match name {
        "MULTI" | "EXEC" | "DISCARD" | "WATCH" | "UNWATCH" => "use a lease for a transaction",
        "SELECT" => "name the database in the URL, as in `redis://host/2`, or use a lease",
        _ => return Ok(()),
    };
    Err(format!(
        "`{name}` is refused, because each get and put stands alone; {advice}"
    ))
}

/// Whether the command may take data away, or hand it to a consumer.
#[rustfmt::skip]
pub(super) fn consumes(command: &Cmd) -> bool {
    let (first, mut buffer) = (command.args_iter().next(), [0; LONGEST_NAME]);
    let name = first.map_or("", |word| upper_case(word, &mut buffer));
    // By these parts, so that modules' commands such as `JSON.ARRPOP` count too.
    ["POP", "DEL", "REM", "MOVE", "TRIM", "CLAIM", "FLUSH"].iter().any(|part| name.contains(part))
        || matches!(name, "GETSET" | "UNLINK" | "XACK" | "XREADGROUP" | "EVAL" | "EVALSHA" | "FCALL")
}

/// The first word of a line in upper case.
pub(super) fn name_of<'a>(line: &str, buffer: &'a mut [u8; LONGEST_NAME]) -> &'a str {
    let word = line.split_ascii_whitespace().next().unwrap_or("");
    upper_case(Arg::Simple(word.as_bytes()), buffer)
}

/// Empty for a word that is too long or not text.
pub(super) fn upper_case<'a>(word: Arg<&[u8]>, buffer: &'a mut [u8]) -> &'a str {
    let Arg::Simple(word) = word else { return "" };
    let Some(buffer) = buffer.get_mut(..word.len()) else {
        return "";
    };
    buffer.copy_from_slice(word);
    buffer.make_ascii_uppercase();
    str::from_utf8(buffer).unwrap_or("")
}

/// State counts from when its command is queued, and ends only with the server's confirmation.
/// So whatever is cancelled or refused in between errs towards a reset.
#[derive(Default)]
pub(super) struct Session {
    /// Keys are watched, or commands are being queued.
    pub(super) in_transaction: bool,
    pub(super) change: Change,
    /// The names of the unlisted commands that were sent, in upper case.
    pub(super) unlisted: Vec<String>,
    /// Whether a command that may block is among those sent since the wire was last settled.
    pub(super) may_block: bool,
}

impl Session {
    pub(super) fn condition(&self) -> Condition {
        if self.in_transaction || self.change != Change::None {
            Condition::Dirty
        } else if self.unlisted.is_empty() {
            Condition::Clean
        } else {
            Condition::Used
        }
    }

    pub(super) fn accept_changes(&mut self) {
        self.change = Change::None;
        self.unlisted.clear();
    }

    pub(super) fn sent(&mut self, command: &Cmd, effect: Effect) {
        match effect {
            Effect::Begin => self.in_transaction = true,
            Effect::Block | Effect::Wait => self.may_block = true,
            Effect::Change(change) => self.change = self.change.max(change),
            Effect::Unlisted => self.note_unlisted(command),
            _ => {}
        }
    }

    fn note_unlisted(&mut self, command: &Cmd) {
        self.may_block = true;
        let (first, mut buffer) = (command.args_iter().next(), [0; LONGEST_NAME]);
        let name = first.map_or("", |word| upper_case(word, &mut buffer));
        if self.unlisted.iter().any(|known| known == name) {
            return;
        }
        match name.is_empty() || self.unlisted.len() == MOST_UNLISTED {
            true => self.change = Change::Lasting,
            false => self.unlisted.push(name.to_owned()),
        }
    }

    /// Call it for all the commands of a pipeline in order, or for none.
    pub(super) fn answered(&mut self, effect: Effect, reply: &Value) {
        self.in_transaction = match (effect, reply) {
            (Effect::Begin, _) => true,
            (Effect::Exec, Value::Array(_) | Value::Nil) => false,
            (Effect::Exec, Value::ServerError(error)) if error.code() == "EXECABORT" => false,
            // After `MULTI`, the answer to `UNWATCH` is `QUEUED`.
            (Effect::Abandon, Value::Okay) => false,
            _ => return,
        };
    }
}

/// Whether `RESET` is enough after the command `name`, by the server's entry for it in
/// `COMMAND INFO`. It is for one that does not exist, or that reads or writes data. A renamed
/// command is described under its first name.
pub(super) fn is_undone_by_reset(name: &str, entry: &crate::Value) -> bool {
    use crate::Value::{List, Null, Text};
    let is_on_data = |flag: &crate::Value| matches!(flag.as_str(), Some("readonly" | "write"));
    match entry {
        Null => true,
        List(fields) => matches!(&fields[..], [Text(own), _, List(flags), ..]
            if own.eq_ignore_ascii_case(name) && flags.iter().any(is_on_data)),
        _ => false,
    }
}
