//! The listener's own metrics. Its leases count in those of their pools.

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

use super::message::Refusal;
use super::survey::Pin;

const CLIENTS: &str = "tollgate_listener_clients";
const PINNED: &str = "tollgate_listener_pinned";
const TRANSACTIONS: &str = "tollgate_listener_transactions_total";
const SURVEYS: &str = "tollgate_listener_surveys_total";
const REFUSALS: &str = "tollgate_listener_refusals_total";

pub(super) struct Meters {
    pub(super) clients: Gauge,
    pub(super) transactions: Counter,
    pub(super) surveys: Counter,
    pinned: [Gauge; Pin::ALL.len()],
}

impl Meters {
    pub(super) fn new() -> Self {
        describe_gauge!(CLIENTS, "Clients that have signed in.");
        describe_gauge!(
            PINNED,
            "Clients that keep their connection between transactions, by cause."
        );
        describe_counter!(TRANSACTIONS, "Transactions that clients have ended.");
        describe_counter!(
            SURVEYS,
            "Times that the server was asked what a client had left."
        );
        describe_counter!(REFUSALS, "Errors of the listener's own, by reason.");
        Self {
            clients: gauge!(CLIENTS),
            transactions: counter!(TRANSACTIONS),
            surveys: counter!(SURVEYS),
            pinned: Pin::ALL.map(|pin| gauge!(PINNED, "cause" => pin.as_str())),
        }
    }

    pub(super) fn repin(&self, old: Option<Pin>, new: Option<Pin>) {
        old.inspect(|pin| self.pinned[*pin as usize].decrement(1));
        new.inspect(|pin| self.pinned[*pin as usize].increment(1));
    }

    pub(super) fn refused(&self, refusal: &Refusal) {
        counter!(REFUSALS, "reason" => refusal.reason).increment(1);
        tollgate_actors::log!(debug, reason = refusal.reason, "{}", refusal.message());
    }
}
