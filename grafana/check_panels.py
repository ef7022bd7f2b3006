#!/usr/bin/env python3
"""Checks the dashboard's queries against a real Prometheus that scrapes a loaded broker.

Every panel and variable must get data, with "All" chosen and with one pool chosen. Every metric
that an alert names must exist, which the rules' own tests cannot show.
"""

import argparse
import json
import math
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request

from rig import (
    HERE,
    Broker,
    Failure,
    Refused,
    exit_on_sigterm,
    fetch,
    free_ports,
    serving,
    start_broker,
    start_prometheus,
)

# Only a run that fails lasts this long.
LONGEST_SECONDS = 60
WINDOW_SECONDS = 60

SETTINGS = """
[fleet]
etcd = "ETCD"
name = "panels"

[budgets.main]
max = 2

[defaults]
budget = "main"
max = 2
transactions = false

[budgets.flows]
max = 3
shared = true

[resources.inbox]
url = "file:."
budget = "flows"
max = 3
transactions = true

[flows.import]
from = { resource = "inbox", what = "*.jsonl", after = "delete", settle = "0s" }
to = { resource = "inbox", what = "out/", fields = ["id"] }
failed = { resource = "inbox", what = "rejected/" }
wait = "50ms"
"""

# Many queries return zeros from a broker at rest, so these show that it was not.
LOAD = {
    "callers waited": "max_over_time(tollgate_waiting[1m]) > 0",
    "a pool waited for the budget": "max_over_time(tollgate_budget_waiting_pools[1m]) > 0",
    "the budget closed connections": 'tollgate_connections_closed_total{reason="budget"} > 0',
}
ONE_POOL = {"job": "tollgate", "type": "sqlite", "pool": "reports"}


def register(broker: Broker) -> None:
    for name in ("orders", "reports"):
        broker.post("resources", name=name, url="sqlite::memory:", enabled=True)


def load(broker: Broker) -> None:
    """`orders` takes the whole budget, so `reports` first waits in vain and then is served."""
    scopes = [broker.post("scopes", resources=["orders"])["id"] for _ in range(2)]
    report(broker)
    broker.post("resources/inbox/reset")
    # The flow delivers the first of these, and refuses the second.
    name = f"{secrets.token_hex(8)}.jsonl"
    broker.post("resources/inbox/put", what=name, records=[{"id": 1}, {"name": "x"}])
    for scope in scopes:
        broker.post(f"scopes/{scope}/commit")
    for _ in range(5):
        report(broker)
        broker.post("resources/orders/get", what="select 1")
    # Holders are sampled, so this one stays for a while.
    scope = broker.post("scopes", resources=["reports"])["id"]
    time.sleep(1.5)
    broker.post(f"scopes/{scope}/commit")


def report(broker: Broker) -> None:
    # If too many are refused, or none, the panels that show them are empty.
    with suppress(Refused):
        broker.post("resources/reports/get", what="select 1", wait_timeout="400ms")


@dataclass(frozen=True)
class Query:
    owner: str
    expression: str
    instant: bool = True
    # Those that a legend shows or a variable lists.
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prometheus:
    address: str

    def fault(self, query: Query) -> str | None:
        path, form = "query", {"query": query.expression}
        if not query.instant:
            now = time.time()
            path = "query_range"
            form |= {"start": str(now - WINDOW_SECONDS), "end": str(now), "step": "1"}
        request = Request(f"http://{self.address}/api/v1/{path}", urlencode(form).encode())
        try:
            result = fetch(request)["data"]["result"]
        except Refused as error:
            return str(error)
        if not result:
            return "no data"
        for series in result:
            points = [series["value"]] if query.instant else series["values"]
            if not any(math.isfinite(float(value)) for _, value in points):
                return f"only NaN or infinity for {series['metric']}"
            if missing := [label for label in query.labels if label not in series["metric"]]:
                return f"no label `{missing[0]}` in {series['metric']}"
        return None


def substitute(expression: str, values: Mapping[str, str]) -> str:
    """Replaces `$name` and `${name}` as Grafana does."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in values:
            raise Failure(f"unknown variable ${name} in {expression}")
        return values[name]

    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", value, expression)


def panels(parent: Any) -> Iterator[Any]:
    """A collapsed row holds its panels, and an open one precedes them."""
    for panel in parent.get("panels", []):
        yield from panels(panel) if panel["type"] == "row" else [panel]


def dashboard_queries(path: Path) -> Iterator[Query]:
    board = json.loads(path.read_text(encoding="utf-8"))
    variables = [one for one in board["templating"]["list"] if one["type"] == "query"]
    windows = dict.fromkeys(("__rate_interval", "__range"), f"{WINDOW_SECONDS}s")
    everything = {one["name"]: one["allValue"] for one in variables}
    for chosen in (everything, everything | ONE_POOL):
        values = chosen | windows
        for variable in variables:
            owner = f"variable ${variable['name']}"
            call = re.fullmatch(r"label_values\((.+), *(\w+)\)", variable["query"])
            if call is None:
                raise Failure(f"{owner} is not of the form label_values(SERIES, LABEL)")
            yield Query(owner, substitute(call[1], values), labels=(call[2],))
        for panel in panels(board):
            owner = f'panel "{panel["title"]}"'
            if not panel.get("targets"):
                raise Failure(f"{owner} has no query")
            for target in panel["targets"]:
                labels = tuple(re.findall(r"\{\{ *(\w+) *\}\}", target.get("legendFormat", "")))
                expression = substitute(target["expr"], values)
                yield Query(owner, expression, target.get("instant", False), labels)


def alert_queries() -> Iterator[Query]:
    rules = (HERE / "alerts.yml").read_text(encoding="utf-8")
    for selector in re.findall(r"\b(?:tollgate_\w+|up(?=\{))(?:\{[^}]*\})?", rules):
        yield Query("alerts.yml", selector)


def start_etcd(stack: ExitStack, folder: Path) -> str:
    url, peer = (f"http://127.0.0.1:{port}" for port in free_ports(2))
    command = [
        "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer}",
    ]
    stack.enter_context(serving(command, folder / "etcd.log", "(ready to serve client requests)"))
    return url


def check(binary: str, queries: list[Query]) -> dict[Query, str]:
    """Loads the broker until each query has had data or time is up, and gives the faults."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tollgate-panels-")))
        settings = SETTINGS.replace("ETCD", start_etcd(stack, folder))
        broker = start_broker(stack, folder, binary, settings.replace("file:.", f"file:{folder}"))
        prometheus = Prometheus(start_prometheus(stack, folder, broker, scrape_every="250ms"))
        register(broker)
        deadline = time.monotonic() + LONGEST_SECONDS
        while True:
            load(broker)
            faults = {query: fault for query in queries if (fault := prometheus.fault(query))}
            if not faults or time.monotonic() > deadline:
                return faults
            queries = list(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tollgate", help="the path of a tollgate built with the feature `fleet`")
    parser.add_argument(
        "--dashboard",
        type=Path,
        default=HERE / "dashboards" / "tollgate.json",
        help="the JSON to check, in place of the committed one",
    )
    arguments = parser.parse_args()
    exit_on_sigterm()
    try:
        loaded = [Query(f"load ({claim})", expression) for claim, expression in LOAD.items()]
        queries = [*dashboard_queries(arguments.dashboard), *alert_queries(), *loaded]
        queries = list(dict.fromkeys(queries))
        faults = check(arguments.tollgate, queries)
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
    for query, fault in faults.items():
        print(f"{query.owner}: {fault}\n    {query.expression}", file=sys.stderr)
    if faults:
        sys.exit(f"{len(faults)} of {len(queries)} queries failed")
    print(f"all {len(queries)} queries returned data")


if __name__ == "__main__":
    main()
