//! The `[listener]` table.

use std::time::Duration;

use super::entry::{Entry, Fault, unknown_key};

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:6432";

/// PostgreSQL itself takes no larger message.
pub(crate) const LARGEST_MESSAGE_MIB: usize = 1024;

const LONGEST_TIME: Duration = Duration::from_secs(365 * 86_400);

const KEYS: &[&str] = &[
    "listen",
    "max_clients",
    "max_message_mib",
    "login_timeout",
    "idle_transaction_timeout",
];

#[derive(Clone)]
pub(crate) struct Listener {
    pub(crate) listen: String,
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) max_clients: usize,
    pub(crate) max_message_mib: usize,
    pub(crate) login_timeout: Duration,
    pub(crate) idle_transaction_timeout: Option<Duration>,
}

impl Default for Listener {
    fn default() -> Self {
        Self {
            listen: DEFAULT_ADDRESS.to_owned(),
            limits: Limits {
                max_clients: 20_000,
                max_message_mib: 64,
                login_timeout: Duration::from_secs(10),
                idle_transaction_timeout: Some(Duration::from_secs(300)),
            },
        }
    }
}

pub(super) fn read(table: &Entry<'_>) -> Result<Listener, Fault> {
    let Listener {
        mut listen,
        mut limits,
    } = Listener::default();
    for entry in table.table()? {
        let time = |time: Duration| match time.is_zero() {
            true => Err(entry.must_be("longer than 0s")),
            false => Ok(time.min(LONGEST_TIME)),
        };
        match entry.key {
            "listen" => entry.text()?.clone_into(&mut listen),
            "max_clients" | "max_message_mib" if entry.count()? == 0 => {
                return Err(entry.must_be("at least 1"));
            }
            "max_clients" => limits.max_clients = entry.count()?,
            "max_message_mib" if entry.count()? > LARGEST_MESSAGE_MIB => {
                return Err(entry.must_be(&format!("at most {LARGEST_MESSAGE_MIB}")));
            }
            "max_message_mib" => limits.max_message_mib = entry.count()?,
            "login_timeout" => limits.login_timeout = time(entry.duration()?)?,
            "idle_transaction_timeout" => {
                limits.idle_transaction_timeout = entry.duration_or_off()?.map(time).transpose()?
            }
            key => return Err(unknown_key(key, entry.line, "in [listener]", KEYS)),
        }
    }
    Ok(Listener { listen, limits })
}
