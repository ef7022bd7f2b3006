#!/usr/bin/env python3
"""Writes dashboards/tollgate.json with Grafana's Foundation SDK.

Two rules hold for every panel. It uses no metric that only `tollgate serve` has, so that it works
for embedders. And its rates come from counters, since the histograms are samples under load.

Edit this file, not the JSON. From the repository's root, with Python 3.11 or later, and with
`prometheus` and `etcd` on the PATH:

    python3 -m venv target/python
    target/python/bin/pip install --requirement grafana/requirements.txt
    target/python/bin/python grafana/build_dashboard.py
    cargo build --features fleet
    python3 grafana/check_panels.py target/debug/tollgate

If a new panel shows something that the check's load does not cause, extend `Broker.load` in
check_panels.py. That load takes no server down and crashes no actor, so those panels get zeros.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, stat, timeseries
from grafana_foundation_sdk.builders.prometheus import Dataquery
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.common import (
    BarGaugeDisplayMode,
    BigValueColorMode,
    BigValueGraphMode,
    DataSourceRef,
    GraphDrawStyle,
    LegendDisplayMode,
    LegendPlacement,
    SortOrder,
    StackingMode,
    TooltipDisplayMode,
    VisibilityMode,
    VizOrientation,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

OUTPUT = Path(__file__).resolve().parent / "dashboards" / "tollgate.json"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")

JOBS = 'job=~"$job"'
TYPES = f'{JOBS}, type=~"$type"'
POOLS = f'{TYPES}, pool=~"$pool"'

Panel = timeseries.Panel | stat.Panel | bargauge.Panel
P = TypeVar("P", timeseries.Panel, stat.Panel, bargauge.Panel)


def series(metric: str, only: str = "") -> str:
    """The series of a metric in the chosen pools."""
    return f"tollgate_{metric}{{{POOLS}{', ' if only else ''}{only}}}"


def gauge(metric: str, by: str = "pool", only: str = "") -> str:
    return f"sum by ({by}) ({series(metric, only)})"


def rate(counter: str, by: str = "pool", only: str = "") -> str:
    return f"sum by ({by}) (rate({series(counter, only)}[$__rate_interval]))"


def count(counter: str, by: str) -> str:
    """A counter's growth over the dashboard's time range."""
    return f"round(sum by ({by}) (increase({series(counter)}[$__range])))"


def quantile(share: float, histogram: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', by='pool, le')})"


def described(panel: P, title: str, description: str, unit: str) -> P:
    return panel.title(title).description(description).unit(unit).datasource(SOURCE).height(8)


def query(index: int, legend: str, expression: str) -> Dataquery:
    target = Dataquery().datasource(SOURCE).ref_id(chr(ord("A") + index))
    return target.expr(expression).legend_format(legend)


def lines(title: str, description: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """A chart over time. `queries` has each expression under its legend."""
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(LegendDisplayMode.LIST)
        .placement(LegendPlacement.BOTTOM)
    )
    tooltip = common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI).sort(SortOrder.DESCENDING)
    panel = described(timeseries.Panel(), title, description, unit)
    for index, (name, expression) in enumerate(queries.items()):
        panel.with_target(query(index, name, expression).range())
    return (
        panel.min(0)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .show_points(VisibilityMode.AUTO)
        .legend(legend)
        .tooltip(tooltip)
    )


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(40)


def events(panel: timeseries.Panel) -> timeseries.Panel:
    """For queries that leave out zeros, so that the legend names only what happened."""
    return stacked(panel).draw_style(GraphDrawStyle.BARS).fill_opacity(80).no_value("None")


def thresholds(*steps: Threshold) -> dashboard.ThresholdsConfig:
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(list(steps))


def latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def alarms(title: str, description: str, queries: dict[str, str]) -> stat.Panel:
    """Counts that are green at zero and red above it."""
    panel = described(stat.Panel(), title, description, units.Short)
    for index, (name, expression) in enumerate(queries.items()):
        panel.with_target(query(index, name, expression).instant())
    return (
        panel.decimals(0)
        .reduce_options(latest())
        .color_mode(BigValueColorMode.VALUE)
        .graph_mode(BigValueGraphMode.NONE)
        .thresholds(thresholds(Threshold(color="green"), Threshold(value=1, color="red")))
    )


def ranking(title: str, description: str, legend: str, expression: str) -> bargauge.Panel:
    """The ten largest counts that are not zero."""
    return (
        described(bargauge.Panel(), title, description, units.Short)
        .with_target(query(0, legend, f"sort_desc(topk(10, {expression} > 0))").instant())
        # Without this, Grafana leaves out the name of a bar that stands alone.
        .display_name(legend.replace("{{", "${__field.labels.").replace("}}", "}"))
        .min(0)
        .decimals(0)
        .no_value("None")
        .reduce_options(latest())
        .orientation(VizOrientation.HORIZONTAL)
        .display_mode(BarGaugeDisplayMode.BASIC)
        .thresholds(thresholds(Threshold(color="blue")))
    )


def waiting() -> list[Panel]:
    leased = gauge("connections", only='state="leased"')
    return [
        lines(
            "Waiting callers",
            "Callers in each pool's queue at the moment of the scrape.",
            units.Short,
            {"{{pool}}": gauge("waiting")},
        ),
        lines(
            "Wait for a connection",
            "The median and 99th percentile wait of the callers who got a connection.",
            units.Seconds,
            {
                "{{pool}} p50": quantile(0.5, "wait_seconds"),
                "{{pool}} p99": quantile(0.99, "wait_seconds"),
            },
        ),
        events(
            lines(
                "Refused callers",
                "Callers a second who got no connection, and why.",
                units.CountsPerSecond,
                {"{{pool}}: {{reason}}": f"{rate('refused_total', by='pool, reason')} > 0"},
            )
        ),
        lines(
            "Pool in use",
            "Leased connections as a share of max; callers who wait well below 100% are held up "
            "by a reserve, the budget, a suspension or the server.",
            units.PercentUnit,
            {"{{pool}}": f"{leased} / ({gauge('connections_max')} > 0)"},
        ).axis_soft_max(1),
        lines(
            "Time held",
            "The 99th percentile of the time from a lease's start to its return.",
            units.Seconds,
            {"{{pool}}": quantile(0.99, "hold_seconds")},
        ),
        stacked(
            lines(
                "Holders",
                "The connections that each label, user or call site holds on average.",
                units.Short,
                {"{{pool}}: {{holder}}": rate("held_seconds_total", by="pool, holder")},
            )
        ),
        lines(
            "Oldest lease",
            "The age of each pool's oldest lease; one that only grows has leaked or is stuck.",
            units.Seconds,
            {"{{pool}}": f"max by (pool) ({series('oldest_lease_seconds')})"},
        ),
        lines(
            "Time of a get or put",
            "The 99th percentile of a get or put, without its wait for a connection.",
            units.Seconds,
            {"{{pool}}": quantile(0.99, "request_seconds")},
        ),
        lines(
            "Requests in flight",
            "Gets and puts awaiting replies, for each leased connection; above 1, they share.",
            units.Short,
            {"{{pool}}": f"{gauge('requests_in_flight')} / clamp_min({leased}, 1)"},
        ),
        lines(
            "Shared requests",
            "Gets and puts a second that were sent on a shared connection.",
            units.CountsPerSecond,
            {"{{pool}}": rate("requests_shared_total")},
        ),
    ]


def reuse() -> list[Panel]:
    leases, connects = rate("leases_total"), rate("connections_opened_total")
    return [
        # Leases per connect would be infinite in a pool that does best.
        lines(
            "Reuse",
            "One minus connects per lease: 100% when no lease needs a new connection.",
            units.PercentUnit,
            {"{{pool}}": f"clamp_min(1 - {connects} / ({leases} > 0), 0)"},
        ).max(1),
        lines(
            "Leases and connects",
            "Leases a second, those of gets and puts included, beside connections opened.",
            units.CountsPerSecond,
            {"{{pool}} leases": leases, "{{pool}} connects": connects},
        ),
        stacked(
            lines(
                "Connections by state",
                "The connections of the chosen pools, where checking is a ping or a reset.",
                units.Short,
                {"{{state}}": gauge("connections", by="state")},
            )
        ),
    ]


def closing() -> list[Panel]:
    return [
        events(
            lines(
                "Closes by reason",
                "Connections closed a second, of which broken and those ending in _failed "
                "are faults.",
                units.CountsPerSecond,
                {"{{reason}}": f"{rate('connections_closed_total', by='reason')} > 0"},
            )
        ),
        ranking(
            "Most closes",
            "The ten pools and reasons with the most closes in the time range.",
            "{{pool}}: {{reason}}",
            count("connections_closed_total", by="pool, reason"),
        ),
    ]


def outages() -> list[Panel]:
    return [
        alarms(
            "Pools out of service",
            "Pools whose server is down, hangs or rejects them, and exhausted or suspended pools.",
            {
                **{
                    kind.capitalize(): gauge("trouble", by="kind", only=f'kind="{kind}"')
                    for kind in ("down", "hung", "rejected", "exhausted")
                },
                "Suspended": f"sum({series('suspended')})",
            },
        ),
        lines(
            "Open breakers",
            "Above zero from when a pool fails its callers at once until a connect works.",
            units.Short,
            {"{{pool}}": gauge("breaker_open")},
        )
        .decimals(0)
        .axis_soft_max(1),
        lines(
            "Failed connects",
            "Connects a second that failed, whether or not the breaker has opened.",
            units.CountsPerSecond,
            {"{{pool}}": rate("connect_errors_total")},
        ),
        lines(
            "Failed requests",
            "Gets and puts a second that failed, and transactions, which include those of leases.",
            units.CountsPerSecond,
            {
                "{{pool}} gets and puts": rate("requests_total", only='result="error"'),
                "{{pool}} transactions": rate("transactions_total", only='result="error"'),
            },
        ),
        lines(
            "Failed pings",
            "Pings a second that found a connection dead or got no answer in time.",
            units.CountsPerSecond,
            {"{{pool}}": rate("pings_total", only='result="error"')},
        ),
        lines(
            "Connects to a fallback",
            "Connects a second that reached a host other than the first.",
            units.CountsPerSecond,
            {"{{pool}}": rate("fallback_connects_total")},
        ),
        lines(
            "Time to connect",
            "The 99th percentile of the connects that succeeded, on_connect included.",
            units.Seconds,
            {"{{pool}}": quantile(0.99, "connect_seconds")},
        ),
        lines(
            "Health",
            "Pools in each state. A pool that nothing has used or asked lately is unknown.",
            units.Short,
            {"{{state}}": gauge("health", by="state")},
        ).decimals(0),
    ]


def budgets() -> list[Panel]:
    used, limit, waiters = (
        f"tollgate_budget_{metric}{{{JOBS}}}"
        for metric in ("connections", "connections_max", "waiting_pools")
    )
    allowed = f"(tollgate_share_connections{{{JOBS}}} or {limit})"
    return [
        stacked(
            lines(
                "Budget held by pool",
                "The connections that each of the chosen pools holds of its budget.",
                units.Short,
                {"{{budget}}: {{pool}}": gauge("budget_held", by="budget, pool")},
            )
        ),
        # A budget limits one broker, so a sum would hide a full one behind an empty one.
        lines(
            "Budget in use",
            "The connections of all members as a part of the budget's max, or of the instance's "
            "share if the budget is shared, in the instance where it is fullest.",
            units.PercentUnit,
            {"{{budget}}": f"max by (budget) ({used} / ({allowed} > 0))"},
        ).axis_soft_max(1),
        lines(
            "Pools waiting for the budget",
            "Members, chosen or not, that need a connection for which the budget has no room.",
            units.Short,
            {"{{budget}}": f"sum by (budget) ({waiters})"},
        ),
    ]


def fleet() -> list[Panel]:
    def of(metric: str, only: str = "") -> str:
        return f"tollgate_{metric}{{{JOBS}{only}}}"

    def in_touch(metric: str, only: str = "") -> str:
        """Each instance tells of the whole fleet, and one that has lost etcd tells of the past."""
        return f"{of(metric, only)} and ignoring (state) {of('fleet_connected')} > 0"

    silent = in_touch("fleet_brokers", ', state="silent"')
    each = "{{budget}}: {{instance}}"
    return [
        alarms(
            "Brokers in trouble",
            "Instances that are out of touch with etcd or have no share, and brokers that are dead "
            "or cut off and still take their floor.",
            {
                "Without etcd": f"sum({of('fleet_connected')} == bool 0)",
                "Without a share": f"sum({of('share_connections')} == bool 0)",
                "Silent": f"sum(max by (budget) ({silent}))",
            },
        ),
        stacked(
            lines(
                "Shares",
                "The most connections that each instance may have of a shared budget.",
                units.Short,
                {each: f"sum by (budget, instance) ({of('share_connections')})"},
            )
        ).decimals(0),
        lines(
            "Demand",
            "The connections that each instance's pools would use, with no budget in their way.",
            units.Short,
            {each: f"sum by (budget, instance) ({of('share_demand')})"},
        ).decimals(0),
        lines(
            "Claimed of the fleet's max",
            "The shares of all brokers, scraped or not, and the limit that is in force.",
            units.Short,
            {
                "{{budget}}: {{state}}": f"max by (budget, state) ({in_touch('fleet_claimed')})",
                "{{budget}}: max": f"min by (budget) ({in_touch('fleet_connections_max')})",
            },
        ).decimals(0),
    ]


def restarts() -> list[Panel]:
    return [
        alarms(
            "Restarts by actor",
            "Actors that crashed and were restarted in the time range, which should be none.",
            {"{{actor}}": count("actor_restarts_total", by="actor")},
        ),
        lines(
            "Restarts by pool",
            "Restarts a second, where a lasting rate is a crash loop whose cause is in the log.",
            units.CountsPerSecond,
            {"{{pool}}": rate("actor_restarts_total")},
        ),
    ]


def flows() -> list[Panel]:
    def per_second(counter: str, by: str, only: str = "") -> str:
        return f"sum by ({by}) (rate(tollgate_flow_{counter}{{{JOBS}{only}}}[$__rate_interval]))"

    def records(result: str) -> str:
        return per_second("records_total", "flow", f', result="{result}"')

    def in_state(state: str) -> str:
        return f'sum(tollgate_flow_state{{{JOBS}, state="{state}"}})'

    states = f"sum by (flow, state) (tollgate_flow_state{{{JOBS}}})"
    batches = per_second("batch_seconds_bucket", "flow, le")
    return [
        alarms(
            "Flows held up",
            "Flows that an error has stopped, and flows that wait out an outage.",
            {"Stopped": in_state("failed"), "Waiting": in_state("waiting")},
        ),
        lines(
            "Records delivered",
            "Records, files or messages a second that each flow's destination committed.",
            units.CountsPerSecond,
            {"{{flow}}": records("delivered")},
        ),
        events(
            lines(
                "Records failed",
                "Records a second that were refused or could not be read.",
                units.CountsPerSecond,
                {"{{flow}}": f"{records('failed')} > 0"},
            )
        ),
        stacked(
            lines(
                "Flows by state",
                "What each flow was doing at the moment of the scrape.",
                units.Short,
                {"{{flow}}: {{state}}": f"{states} > 0"},
            )
        ).decimals(0),
        lines(
            "Time of a batch",
            "The 99th percentile of the time from a batch's close to its acknowledgement.",
            units.Seconds,
            {"{{flow}}": f"histogram_quantile(0.99, {batches})"},
        ),
        lines(
            "Restarts by flow",
            "Restarts a second of flows that an error had stopped.",
            units.CountsPerSecond,
            {"{{flow}}": per_second("restarts_total", "flow")},
        ),
    ]


def variable(label: str, among: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values(tollgate_connections_max{among}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        # Otherwise "All" lists every value in every query.
        .all_value(".+")
        .current(VariableOption(text="All", value="$__all"))
    )


def build() -> str:
    board = (
        dashboard.Dashboard("Tollgate")
        .uid("tollgate")
        .description("The pools, budgets and flows of tollgate serve, or of an embedder.")
        .tags(["tollgate"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(variable("job", ""))
        .with_variable(variable("type", f"{{{JOBS}}}"))
        .with_variable(variable("pool", f"{{{TYPES}}}"))
    )
    rows = {
        "Are callers waiting?": waiting(),
        "Are connections reused?": reuse(),
        "Why do they close?": closing(),
        "Is a server down?": outages(),
        "Who holds the budget?": budgets(),
        "Are actors restarting?": restarts(),
        "Are flows delivering?": flows(),
        "How does the fleet share its budgets?": fleet(),
    }
    # Links name a panel by its id, so a new panel must not renumber the other rows.
    for row, (question, panels) in enumerate(rows.items(), start=1):
        board.with_row(dashboard.Row(question).id(100 * row))
        for number, panel in enumerate(panels, start=100 * row + 1):
            board.with_panel(panel.id(number).span(24 // min(len(panels), 3)))
    return json.dumps(board.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes dashboards/tollgate.json.")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if it differs")
    if not parser.parse_args().check:
        OUTPUT.write_text(build(), encoding="utf-8")
    elif not OUTPUT.exists() or OUTPUT.read_text(encoding="utf-8") != build():
        sys.exit(f"{OUTPUT} is out of date; run {sys.argv[0]}")


if __name__ == "__main__":
    main()
