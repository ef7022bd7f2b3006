//! Which node of a cluster a command is for.

use redis::{Arg, Cmd};

use crate::adapters::redis::session::{LONGEST_NAME, upper_case};

pub(super) const SLOTS: usize = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    /// The owner of its first key. After a wrong guess, the server names the right one.
    Slot(u16),
    AnyNode,
    EveryPrimary,
    /// It changes the session, which all links of a connection must have alike.
    EveryLink,
    /// It would answer for one node as if that were all.
    WholeKeyspace,
}

/// Only the part in the first pair of braces counts, unless that is empty.
fn slot(key: &[u8]) -> u16 {
    let tag = || {
        let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS as u16
}

impl Aim {
    pub(super) fn of(command: &Cmd) -> Self {
        let word = |nth| match command.args_iter().nth(nth)? {
            Arg::Simple(word) => Some(word),
            _ => None,
        };
        let is = |nth, wanted: &str| {
            word(nth).is_some_and(|word| word.eq_ignore_ascii_case(wanted.as_bytes()))
        };
        let mut buffer = [0; LONGEST_NAME];
        let key = match word(0).map_or("", |name| upper_case(Arg::Simple(name), &mut buffer)) {
            "KEYS" | "SCAN" | "DBSIZE" | "RANDOMKEY" => return Self::WholeKeyspace,
            "FLUSHALL" | "FLUSHDB" => return Self::EveryPrimary,
            "SCRIPT" | "FUNCTION"
                if ["LOAD", "FLUSH", "DELETE", "RESTORE"]
                    .iter()
                    .any(|one| is(1, one)) =>
            {
                return Self::EveryPrimary;
            }
            "AUTH" | "HELLO" | "RESET" | "READONLY" | "READWRITE" => return Self::EveryLink,
            "CLIENT"
                if ["SETNAME", "SETINFO", "NO-EVICT", "NO-TOUCH"]
                    .iter()
                    .any(|one| is(1, one)) =>
            {
                return Self::EveryLink;
            }
            "ACL" | "CLIENT" | "CLUSTER" | "COMMAND" | "CONFIG" | "ECHO" | "FUNCTION" | "INFO"
            | "PING" | "SCRIPT" | "SELECT" | "SLOWLOG" | "WAIT" | "WAITAOF" => None,
            "EVAL" | "EVALSHA" | "EVAL_RO" | "EVALSHA_RO" | "FCALL" | "FCALL_RO" | "BLMPOP"
            | "BZMPOP" => word(3).filter(|_| !is(2, "0")),
            "BITOP" | "LMPOP" | "MEMORY" | "OBJECT" | "SINTERCARD" | "XGROUP" | "XINFO"
            | "ZDIFF" | "ZINTER" | "ZINTERCARD" | "ZMPOP" | "ZUNION" => word(2),
            "XREAD" | "XREADGROUP" => (1..12)
                .find(|nth| is(*nth, "STREAMS"))
                .and_then(|nth| word(nth + 1)),
            _ => word(1),
        };
        key.map_or(Self::AnyNode, |key| Self::Slot(slot(key)))
    }
}

#[test]
fn a_command_is_for_the_slot_of_its_first_key() {
    let aim = |line| Aim::of(&crate::adapters::redis::command::parse(line).unwrap());
    // As `CLUSTER KEYSLOT foo` answers.
    let of_foo = Aim::Slot(12182);
    for line in [
        "get foo",
        "SET a{foo}{b} 1",
        "EVAL script 1 foo",
        "XREAD COUNT 1 streams foo 0",
        "OBJECT ENCODING foo",
    ] {
        assert_eq!(aim(line), of_foo, "{line}");
    }
    assert_ne!(aim("GET {}{foo}"), of_foo);
    assert_eq!([aim("EVAL script 0 foo"), aim("MULTI")], [Aim::AnyNode; 2]);
}
