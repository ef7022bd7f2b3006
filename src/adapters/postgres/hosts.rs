//! A URL's hosts, as the turns that the engine takes.

use super::params::{DEFAULT_HOSTS, Host, Params, Wanted};
use crate::Result;

/// What the engine counts as one host.
pub(super) struct HostAttempt<'a> {
    pub(super) hosts: Vec<Host<'a>>,
    pub(super) wanted: Wanted,
}

/// One for each host; for `prefer-standby`, a round for a standby and then one for any server.
pub(super) fn turns(params: &Params) -> Result<Vec<HostAttempt<'_>>> {
    let hosts = params.hosts()?;
    // Shuffled hosts have no order to keep, and the default folders stand for one server.
    let names = hosts.iter().map(|host| host.name);
    let per_turn = match params.shuffle || names.eq(DEFAULT_HOSTS.iter().copied()) {
        true => hosts.len(),
        false => 1,
    };
    let rounds: &[_] = match params.wanted {
        Wanted::PreferStandby => &[Wanted::Standby, Wanted::Any],
        wanted => &[wanted],
    };
    let round = |&wanted| {
        hosts.chunks(per_turn).map(move |hosts| HostAttempt {
            hosts: hosts.to_vec(),
            wanted,
        })
    };
    Ok(rounds.iter().flat_map(round).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::postgres::url::tests::parse;

    #[test]
    fn each_host_has_a_turn_unless_it_is_shuffled_or_a_default() {
        for (url, sizes) in [
            ("postgres://a,b,c", &[1, 1, 1][..]),
            ("postgres://a,b,c?load_balance_hosts=random", &[3]),
            (
                "postgres://a,b?target_session_attrs=prefer-standby",
                &[1; 4],
            ),
            ("postgres:///shop", &[DEFAULT_HOSTS.len()]),
        ] {
            let params = parse(url, false).expect(url);
            let turns = turns(&params).expect(url);
            let found: Vec<_> = turns.iter().map(|turn| turn.hosts.len()).collect();
            assert_eq!(found, sizes, "{url}");
        }
    }
}
