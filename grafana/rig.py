"""A broker and a Prometheus on loopback, for the checks in this folder."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 90
POLL_SECONDS = 0.05
HTTP = build_opener(ProxyHandler({}))


class Failure(Exception):
    """The check could not be made."""


class Refused(Failure):
    """A server answered with an error."""


def fetch(request: Request) -> Any:
    try:
        with HTTP.open(request, timeout=PATIENCE_SECONDS) as answer:
            return json.loads(answer.read() or "null")
    except HTTPError as error:
        with error:
            detail = error.read().decode(errors="replace").strip()
        raise Refused(f"{request.selector} answered {error.code}: {detail}") from None


@dataclass(frozen=True)
class Broker:
    address: str
    token: str

    def post(self, path: str, **body: Any) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        url = f"http://{self.address}/v1/{path}"
        return fetch(Request(url, json.dumps(body).encode(), headers))


def exit_on_sigterm() -> None:
    """An exit unwinds, and so stops the servers."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in taken]


@contextmanager
def serving(command: list[str], log: Path, banner: str, **env: str) -> Iterator[str]:
    """Runs a server, and gives the address that `banner` finds in its log."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := re.search(banner, log.read_text(errors="replace"))):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{command[0]} did not start:\n{log.read_text(errors='replace')}")
            time.sleep(POLL_SECONDS)
        yield found[1]
    finally:
        # Its data is thrown away, so nothing needs draining.
        process.kill()
        process.wait()


def start_broker(stack: ExitStack, folder: Path, binary: str, settings: str) -> Broker:
    file, token = folder / "tollgate.toml", secrets.token_hex(32)
    file.write_text(settings, encoding="utf-8")
    command = [
        binary,
        "serve",
        "--listen=127.0.0.1:0",
        f"--config={file}",
        f"--data={folder / 'store'}",
        f"--key-file={folder / 'key'}",
    ]
    banner = r"listening on http://(\S+)\s"
    server = serving(command, folder / "tollgate.log", banner, TOLLGATE_ADMIN_TOKEN=token)
    return Broker(stack.enter_context(server), token)


def start_prometheus(
    stack: ExitStack, folder: Path, broker: Broker, scrape_every: str | None = None
) -> str:
    """Runs it with the committed files and this run's paths, and gives its address."""
    text = (HERE / "prometheus.yml").read_text(encoding="utf-8")
    for pattern, replacement in (
        (r"scrape_interval: \w+", scrape_every and f"scrape_interval: {scrape_every}"),
        (r"targets: \[.*\]", f'targets: ["{broker.address}"]'),
        (r"- alerts\.yml", f"- {json.dumps(str(HERE / 'alerts.yml'))}"),
    ):
        found = re.findall(pattern, text)
        if len(found) != 1:
            raise Failure(f"prometheus.yml must have one match of `{pattern}`")
        text = text.replace(found[0], replacement or found[0])
    settings = folder / "prometheus.yml"
    settings.write_text(text, encoding="utf-8")
    command = [
        "prometheus",
        "--web.listen-address=127.0.0.1:0",
        f"--config.file={settings}",
        f"--storage.tsdb.path={folder / 'samples'}",
    ]
    banner = r'(?s)\A(?=.*Server is ready).*msg="Listening on"[^\n]* address=(\S+)\s'
    return stack.enter_context(serving(command, folder / "prometheus.log", banner))
