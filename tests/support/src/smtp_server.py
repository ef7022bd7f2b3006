"""An aiosmtpd server on loopback that writes each message it accepts as a line of JSON.

The address decides a refusal: `no550@...` is refused with 550 as a sender or a recipient, and a
message for `late451@...` is refused with 451 after its data.
"""

import argparse
import asyncio
import base64
import email
import email.policy
import json
import re
import socket
import ssl
from email.message import EmailMessage
from typing import Any

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session


def refusal(prefix: str, address: str) -> str | None:
    """The reply that this address asks for."""
    found = re.match(prefix + r"(\d{3})", address)
    return f"{found[1]} Not {address}" if found else None


def describe(envelope: Envelope) -> dict[str, object]:
    """A message as Python's own parser reads it."""
    raw = envelope.original_content or b""
    message = email.message_from_bytes(raw, EmailMessage, policy=email.policy.default)
    parts = []
    for part in message.walk():
        payload = part.get_payload(decode=True)
        parts.append(
            {
                "type": part.get_content_type(),
                "charset": part.get_content_charset(),
                "name": part.get_filename(),
                "bytes": base64.b64encode(payload if isinstance(payload, bytes) else b"").decode(),
            }
        )
    return {
        "sender": envelope.mail_from,
        "recipients": envelope.rcpt_tos,
        "options": envelope.mail_options,
        "headers": [[name, repair(str(value))] for name, value in message.items()],
        "parts": parts,
        "raw": raw.decode(errors="replace"),
    }


def keep(envelope: Envelope) -> None:
    """Writes a message down, before its sender is answered."""
    with open("mail.jsonl", "a", encoding="utf-8") as file:
        print(json.dumps(describe(envelope)), file=file)


def repair(text: str) -> str:
    """The parser keeps a header's UTF-8 as surrogates."""
    return text.encode(errors="surrogateescape").decode()


class Handler:
    """Logs the commands and whether they leave an envelope, and keeps the mail in a file."""

    def __init__(self, login: str | None) -> None:
        self.login = login

    def authenticate(
        self, _server: SMTP, _session: Session, _envelope: Envelope, mechanism: str, data: Any
    ) -> AuthResult:
        print("command AUTH", mechanism)
        given = isinstance(data, LoginPassword) and (data.login + b":" + data.password).decode()
        return AuthResult(success=given == self.login, handled=False)

    async def auth_XOAUTH2(self, server: SMTP, args: list[str]) -> AuthResult:
        print("command AUTH XOAUTH2")
        user, _, token = (self.login or "").partition(":")
        if base64.b64decode(args[1]).decode() == f"user={user}\1auth=Bearer {token}\1\1":
            return AuthResult(success=True)
        await server.challenge_auth('{"status":"401"}')
        return AuthResult(success=False, handled=False)

    async def handle_MAIL(
        self, _server: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        print("command MAIL")
        print("client", session.host_name, "encrypted" if session.ssl else "plain")
        if reply := refusal("no", address):
            return reply
        envelope.mail_from = address  # type: ignore[assignment]  # aiosmtpd declares it None
        envelope.mail_options.extend(options)
        print("envelope begun")
        return "250 OK"

    async def handle_RCPT(
        self, _server: SMTP, _session: Session, envelope: Envelope, address: str, _: list[str]
    ) -> str:
        if reply := refusal("no", address):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server: SMTP, _session: Session, envelope: Envelope) -> str:
        print("envelope none")
        if reply := refusal("late", envelope.rcpt_tos[0]):
            return reply
        if envelope.rcpt_tos != ["void@example.com"]:
            keep(envelope)
        return "250 Queued"

    async def handle_NOOP(self, *_: object) -> str:
        print("command NOOP")
        return "250 OK"

    async def handle_RSET(self, *_: object) -> str:
        print("command RSET")
        print("envelope none")
        return "250 OK"

    async def handle_QUIT(self, *_: object) -> str:
        print("command QUIT")
        return "221 Bye"


async def serve(options: argparse.Namespace) -> None:
    """Serves until the process is killed."""
    context = None
    if options.certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(options.certificate, options.key)
        if options.clients:
            context.load_verify_locations(options.clients)
            context.verify_mode = ssl.CERT_REQUIRED
    handler = Handler(options.login)

    def session() -> SMTP:
        print("envelope none")
        return SMTP(
            handler,
            hostname="mail.test",
            data_size_limit=options.size,
            enable_SMTPUTF8=options.utf8,
            tls_context=None if options.implicit else context,
            authenticator=handler.authenticate,
            auth_required=options.login is not None,
            auth_require_tls=context is not None and not options.implicit,
        )

    # asyncio would word a port that is taken in its own way.
    listener = socket.create_server(("127.0.0.1", options.port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = await asyncio.get_running_loop().create_server(
        session, sock=listener, ssl=context if options.implicit else None
    )
    print("listening")
    await server.serve_forever()


def main() -> None:
    """Reads the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--login", help="USER:PASSWORD, without which no mail is taken")
    parser.add_argument("--certificate", help="offer STARTTLS")
    parser.add_argument("--key")
    parser.add_argument("--implicit", action="store_true", help="begin with TLS instead")
    parser.add_argument("--clients", help="the authority of the certificates that clients need")
    parser.add_argument("--size", type=int, default=2**25)
    parser.add_argument("--utf8", action="store_true")
    asyncio.run(serve(parser.parse_args()))


if __name__ == "__main__":
    main()
