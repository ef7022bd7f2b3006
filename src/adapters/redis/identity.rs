//! What tells one connection from every other that a server has had.

use crate::{Error, ErrorKind, Result, Value};

/// Either part is missing where an ACL or a proxy withholds it.
#[derive(Default)]
pub(super) struct Identity {
    /// The `CLIENT ID`. A server counts them from the start again when it restarts.
    pub(super) id: Option<i64>,
    /// The `run_id` of `INFO`, which is new at each start.
    pub(super) run: Option<String>,
    /// The peer hangs up on a command that it does not support, as twemproxy does on these two.
    pub(super) is_behind_strict_proxy: bool,
    /// `INFO` says so.
    pub(super) is_in_cluster: bool,
}

impl Identity {
    /// From the answers to `CLIENT ID` and `INFO server`, if they were asked.
    pub(super) fn new(answers: &[Value]) -> Self {
        let info = answers.last().and_then(Value::as_str).unwrap_or("");
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
        Self {
            id: answers.first().and_then(Value::as_i64),
            run: field("run_id:").map(str::to_owned),
            is_behind_strict_proxy: answers.is_empty(),
            is_in_cluster: field("redis_mode:").or(field("server_mode:")) == Some("cluster"),
        }
    }

    pub(super) fn key(&self) -> Option<String> {
        Some(format!("{}:{}", self.run.as_ref()?, self.id?))
    }

    /// The id in another connection's [`key`](Self::key), unless that was on another server or
    /// before a restart.
    pub(super) fn id_on_same_server<'a>(&self, key: &'a str) -> Result<Option<&'a str>> {
        let unknown = || Error::new(ErrorKind::Unsupported, "the server withholds its `run_id`");
        let ours = self.run.as_ref().ok_or_else(unknown)?;
        Ok((key.rsplit_once(':')).and_then(|(run, id)| (run == ours).then_some(id)))
    }
}
