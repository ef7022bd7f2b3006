#!/usr/bin/env python3
"""Brings about each incident, and checks that a real Prometheus pages for it and for nothing else.

The rules, the scrape interval and the pools' settings are the defaults, so it takes two minutes.
"""

import argparse
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request

from rig import (
    PATIENCE_SECONDS,
    Broker,
    Failure,
    exit_on_sigterm,
    fetch,
    free_ports,
    serving,
    start_broker,
    start_prometheus,
)

PAGE_WITHIN_SECONDS = 120

# By pool. Those called quiet have no caller during the incident. Scopes hold one
# connection of a leased one, and all of a full one.
EXPECTED = {
    "dead": "TollgateServerDown",
    "dead-quiet": "TollgateServerDown",
    "dead-leased": "TollgateServerDown",
    "dead-full": "TollgateServerDown",
    "hung-full": "TollgateServerHung",
    "hung": "TollgateServerHung",
    "hung-quiet": "TollgateServerHung",
    "locked-out": "TollgateConnectsRejected",
    "held": "TollgatePoolExhausted",
    "dropped": "TollgateRequestsFailing",
}
CALLS = {
    "dead": "DBSIZE",
    "dead-leased": "DBSIZE",
    "dead-full": "DBSIZE",
    "hung-full": "DBSIZE",
    "hung": "DBSIZE",
    "locked-out": "DBSIZE",
    "held": "DBSIZE",
    "sound": "DBSIZE",
    "dropped": "select * from item",
}


def start_redis(stack: ExitStack, folder: Path, port: int) -> int:
    """Gives its process id."""
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)]
    banner = r"(?m)^(\d+):M .* Ready to accept connections"
    return int(stack.enter_context(serving(command, folder / f"{port}.log", banner)))


def query(prometheus: str, expression: str) -> list[Any]:
    form = urlencode({"query": expression}).encode()
    return list(fetch(Request(f"http://{prometheus}/api/v1/query", form))["data"]["result"])


def keep_calling(broker: Broker, pool: str) -> None:
    while True:
        with suppress(Failure, OSError):
            broker.post(f"resources/{pool}/get", what=CALLS[pool])
        time.sleep(1)


def watch(prometheus: str) -> dict[tuple[str, str], float]:
    """The seconds until each alert fired, by pool and name."""
    began, fired = time.monotonic(), dict[tuple[str, str], float]()
    while (passed := time.monotonic() - began) < PAGE_WITHIN_SECONDS:
        for alert in fetch(Request(f"http://{prometheus}/api/v1/alerts"))["data"]["alerts"]:
            if alert["state"] == "firing":
                labels = alert["labels"]
                fired.setdefault((labels.get("pool", ""), labels["alertname"]), passed)
        time.sleep(1)
    return fired


def check(binary: str) -> list[str]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tollgate-pages-")))
        ports = dict(zip(("dead", "hung", "locked", "sound"), free_ports(4), strict=True))
        servers = {name: start_redis(stack, folder, port) for name, port in ports.items()}
        broker = start_broker(stack, folder, binary, "")
        prometheus = start_prometheus(stack, folder, broker)
        for pool in [*EXPECTED, "sound", "sound-quiet"]:
            url = f"redis://127.0.0.1:{ports.get(pool.split('-')[0], ports['sound'])}"
            url = "sqlite::memory:" if pool == "dropped" else url
            broker.post("resources", name=pool, url=url, enabled=True, shared_with=["ann"])
        broker.post("resources/dropped/put", what="create table item (id)")
        ann = Broker(broker.address, broker.post("tokens", user="ann")["token"])
        for pool in CALLS:
            threading.Thread(target=keep_calling, args=(broker, pool), daemon=True).start()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not query(prometheus, 'tollgate_leases_total{pool="sound"} > 5'):
            if time.monotonic() > deadline:
                raise Failure("Prometheus does not scrape the broker")
            time.sleep(1)

        for pool, leases in (("dead-leased", 1), ("dead-full", 10), ("hung-full", 10)):
            for _ in range(leases):
                ann.post("scopes", resources=[pool], timeout="10m")
        os.kill(servers["dead"], signal.SIGKILL)
        os.kill(servers["hung"], signal.SIGSTOP)
        with socket.create_connection(("127.0.0.1", ports["locked"])) as redis:
            redis.sendall(b"CONFIG SET requirepass new\r\nCLIENT KILL TYPE normal\r\nQUIT\r\n")
            redis.makefile("rb").read()
        for _ in range(10):
            ann.post("scopes", resources=["held"], timeout="10m")
        broker.post("resources/dropped/put", what="drop table item")

        fired = watch(prometheus)
        for (pool, alert), seconds in sorted(fired.items()):
            print(f"{pool}: {alert} after {seconds:.0f} s")
        faults = [f"{pool}: no {alert}" for pool, alert in EXPECTED.items() - fired.keys()]
        faults += [f"{pool}: a wrong {alert}" for pool, alert in fired.keys() - EXPECTED.items()]
        for claim in (
            'tollgate_connections_held{pool="held", holder="ann"} == 10',
            'tollgate_held_seconds_total{pool="held", holder="ann"} > 600',
            'tollgate_oldest_lease_seconds{pool="held"} > 60',
            'tollgate_breaker_open{pool="dead"} == 1',
        ):
            faults += [] if query(prometheus, claim) else [f"not so: {claim}"]
        return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tollgate", help="the path of the command")
    exit_on_sigterm()
    try:
        faults = check(parser.parse_args().tollgate)
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
