"""A get, a put and a scope through `tollgate serve`, with the standard library alone.

tollgate resource add shop sqlite::memory: --enable
TOLLGATE_TOKEN=... python3 examples/client.py
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

SERVER = os.environ.get("TOLLGATE_SERVER", "http://127.0.0.1:7070")


class ProblemError(Exception):
    """A call failed. Send it again only if `retry_safe` is true."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem["detail"])
        self.kind: str = problem["kind"]
        self.retry_safe: bool = problem["retry_safe"]


def post(path: str, **body: Any) -> Any:
    headers = {
        "Authorization": f"Bearer {os.environ['TOLLGATE_TOKEN']}",
        "Content-Type": "application/json",
    }
    try:
        with urlopen(Request(SERVER + path, json.dumps(body).encode(), headers)) as response:
            return json.loads(response.read() or "null")
    except HTTPError as error:
        raise ProblemError(json.load(error)) from None


@contextmanager
def scope() -> Iterator[str]:
    """Gives the path that stands for `/v1` in the scope, and commits unless the block raises."""
    path = f"/v1/scopes/{post('/v1/scopes')['id']}"
    try:
        yield path
    except BaseException:
        # A call that failed has ended the scope already.
        with suppress(ProblemError):
            post(f"{path}/rollback")
        raise
    post(f"{path}/commit")


def move_stock(count: int) -> None:
    change = "update item set stock = stock + $1 where name = $2"
    with scope() as path:
        post(f"{path}/resources/shop/put", what=change, args=[count, "nut"])
        post(f"{path}/resources/shop/put", what=change, args=[-count, "bolt"])


def main() -> None:
    table = "create table if not exists item (name text primary key, stock int check (stock >= 0))"
    post("/v1/resources/shop/put", what=table)
    items = [{"name": "bolt", "stock": 10}, {"name": "nut", "stock": 10}]
    post("/v1/resources/shop/put", what="item", records=items, key=["name"])

    move_stock(3)
    try:
        move_stock(100)
    except ProblemError as problem:
        print("refused:", problem.kind)

    print(post("/v1/resources/shop/get", what="select * from item order by name")["records"])


if __name__ == "__main__":
    main()
