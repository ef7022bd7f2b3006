"""Runs schemathesis against the server whose binary is the argument. Fails on any 5xx.

A user, for whom no host is allowed, gets every route. An admin gets those that take no definition,
since a made-up URL of an admin's could lead anywhere.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

ADMIN = "the-admin-token"
SETTINGS = """
[parameters]
"path.name" = "db"
"""
DEFINING = ["register", "change", "import", "test", "test_new"]


def post(url: str, /, **body: Any) -> Any:
    request = Request(url, json.dumps(body).encode(), {"Authorization": f"Bearer {ADMIN}"})
    with urlopen(request) as response:
        return json.load(response)


def fuzz(origin: str, token: str, folder: str, options: list[str]) -> None:
    program = Path(sys.executable).with_name("schemathesis")
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [str(program), "run", f"{origin}/openapi.json", "--checks", checks]
    command += ["--header", f"Authorization: Bearer {token}", "--seed", "1", "--max-examples", "25"]
    subprocess.run([*command, "--phases", "coverage,fuzzing", *options], cwd=folder, check=True)


def main() -> None:
    command = [str(Path(sys.argv[1]).resolve()), "serve", "--listen", "127.0.0.1:0"]
    with tempfile.TemporaryDirectory() as folder:
        env = {"HOME": folder, "TOLLGATE_ADMIN_TOKEN": ADMIN, "RUST_LOG": "off"}
        with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE) as server:
            try:
                lines = (line.decode() for line in server.stderr or [])
                origin = next(line for line in lines if line.startswith("listening")).split()[-1]
                user = post(f"{origin}/v1/tokens", user="ann")["token"]
                Path(folder, "schemathesis.toml").write_text(SETTINGS)
                db = {"url": "sqlite::memory:", "enabled": True, "shared_with": ["ann"]}
                post(f"{origin}/v1/resources", name="db", **db)
                fuzz(origin, user, folder, [])

                # A suspended resource rightly answers 503, and a revoked token would end the run.
                skipped = [*DEFINING, "suspend", "revoke_token"]
                fuzz(origin, ADMIN, folder, [f"--exclude-operation-id={name}" for name in skipped])
            finally:
                server.kill()


if __name__ == "__main__":
    main()
