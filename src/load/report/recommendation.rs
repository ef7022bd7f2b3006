//! What a sweep has found, in lines for a terminal.

use super::Report;
use super::figures::{amount, counted, percent};
use crate::load::advice::{Advice, Bottleneck};

pub(super) fn of(report: &Report<'_>) -> String {
    let mut lines = match (report.advice, report.bottleneck) {
        (Some(advice), _) => vec![choice(report, advice), sureness(report, advice)],
        (None, Some(_)) if report.load.rate.is_some() => {
            vec!["No size is recommended: none kept up with --rate and met the gates.".into()]
        }
        (None, Some(_)) => vec!["No size is recommended: none met the gates.".into()],
        (None, None) => {
            vec!["No size is recommended: no whole run had a request that succeeded.".into()]
        }
    };
    lines.extend(report.bottleneck.and_then(bottleneck));
    lines.join("\n")
}

fn choice(report: &Report<'_>, advice: Advice) -> String {
    let (size, rate) = (report.judged.pools.max(), report.judged.steady_rate());
    match report.load.rate {
        Some(_) => format!(
            "Recommended: max = {size}, the smallest size that keeps up and meets the gates."
        ),
        None => format!(
            "Recommended: max = {size}, the smallest size within 5% of the best throughput.\nIt made {} a \
             second, and the best sizes {}.",
            amount(rate),
            amount(advice.plateau),
        ),
    }
}

fn sureness(report: &Report<'_>, advice: Advice) -> String {
    let rounds = counted(report.judged.measured.rounds.len() as u64, "round");
    match advice
        .interval
        .map(|ends| <[_; 2]>::from(ends).map(|nth| report.runs[nth].pools.max()))
    {
        None => "One round shows no noise; --rounds 3 would tell how sure this is.".into(),
        Some([low, high]) if low == high => {
            format!("The noise of {rounds} leaves no other size in question.")
        }
        Some([low, high]) => format!(
            "Within the noise of {rounds}, it is from {low} to {high}; --duration narrows that."
        ),
    }
}

fn bottleneck(bottleneck: Bottleneck) -> Option<String> {
    let words = match bottleneck {
        Bottleneck::None => return None,
        Bottleneck::Gates(size) => format!("your gates. Size {size} was faster, and missed one."),
        Bottleneck::Pool => {
            "the pool. No larger size was measured, and one might do better.".into()
        }
        Bottleneck::Budget => "the budget. It allows no more; a larger one might do better.".into(),
        Bottleneck::Callers => {
            "the callers. They hardly waited; try a higher --concurrency.".into()
        }
        Bottleneck::Tester(busy) => format!(
            "this tester, whose threads were busy {} of the time.\nThe server may take more: test from a machine with more cores.",
            percent(busy.min(1.0), 0)
        ),
        Bottleneck::Locks(size, waiting) => format!(
            "locks in the server. At size {size}, {} sessions waited for one.",
            amount(waiting)
        ),
        Bottleneck::Server => {
            "the server. With more connections, each request only took longer.".into()
        }
    };
    Some(format!("Bottleneck: {words}"))
}
