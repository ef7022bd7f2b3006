"""A pyftpdlib server on loopback for the user `app`, which can play the faults of other servers.

With TLS it is as strict as vsftpd: it wants TLS for the login and for all data, and each data
connection must resume a session.
"""

import argparse
import contextlib
import logging
import re
import socket
from typing import Any

from OpenSSL import SSL  # type: ignore[import-untyped]
from pyftpdlib.authorizers import DummyAuthorizer  # type: ignore[import-untyped]
from pyftpdlib.handlers import (  # type: ignore[import-untyped]
    DTPHandler,
    FTPHandler,
    TLS_DTPHandler,
    TLS_FTPHandler,
)
from pyftpdlib.servers import FTPServer  # type: ignore[import-untyped]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--root", required=True)
parser.add_argument("--password", default="right-word")
parser.add_argument("--certificate", help="insist on AUTH TLS")
parser.add_argument("--key")
parser.add_argument("--implicit", action="store_true", help="begin with TLS instead")
parser.add_argument("--without", default="", help="commands that it does not know, with commas")
parser.add_argument("--quota", type=int, help="answer 552 to an upload of more bytes")
parser.add_argument("--hang-up", action="store_true", help="as soon as the quota is passed")
parser.add_argument("--keep", type=int, help="keep only so many bytes of an upload, silently")
parser.add_argument("--overstate", action="store_true", help="add a digit to sizes in MLST")
parser.add_argument("--misdirect", action="store_true", help="name a wrong host after PASV")
parser.add_argument("--unlistable", action="store_true", help="fail a listing as vsftpd does")
options = parser.parse_args()

DECOY = "127.0.0.2"
ControlBase: Any = TLS_FTPHandler if options.certificate else FTPHandler
DataBase: Any = TLS_DTPHandler if options.certificate else DTPHandler


# pyftpdlib has no types, which is what `misc` objects to.
class Data(DataBase):  # type: ignore[misc]
    """One data connection."""

    verdict: str | None = None

    def handle_ssl_established(self) -> None:
        # pyOpenSSL has no method for this.
        library: Any = vars(SSL)["_lib"]
        if not library.SSL_session_reused(self.socket._ssl):
            self.verdict = "522 Session reuse required."

    def handle_read_event(self) -> None:
        super().handle_read_event()
        if options.quota is not None and self.tot_bytes_received > options.quota:
            self.verdict = "552 Quota exceeded."
            if options.hang_up:
                self.close()

    def close(self) -> None:
        if options.keep is not None and self.receive and not self.file_obj.closed:
            self.file_obj.truncate(min(options.keep, self.tot_bytes_received))
        if self.verdict:
            self._resp = (self.verdict, logging.debug)
        super().close()


class Control(ControlBase):  # type: ignore[misc]
    """One control connection."""

    dtp_handler = Data
    banner = "pyftpdlib ready."
    auth_failed_timeout = 0
    # A name that is not UTF-8 goes out as its bytes, and not as question marks.
    unicode_errors = "surrogateescape"
    certfile, keyfile = options.certificate, options.key
    tls_control_required = tls_data_required = bool(options.certificate)
    masquerade_address = DECOY if options.misdirect else None

    def handle(self) -> None:
        if options.implicit:
            self.secure_connection(self.ssl_context)
        else:
            super().handle()

    def handle_ssl_established(self) -> None:
        if options.implicit:
            super().handle()

    def _do_ssl_shutdown(self) -> None:
        # pyftpdlib would wait for the client's notice, and spin for good if the client has gone.
        with contextlib.suppress(SSL.Error):
            self.socket.shutdown()
        FTPHandler.close(self)

    def pre_process_command(self, line: str, command: str, argument: str) -> None:
        print("command", command)
        super().pre_process_command(line, command, argument)

    def push(self, data: str) -> None:
        if options.overstate:
            data = re.sub(r"size=(\d+)", r"size=\g<1>0", data)
        if options.unlistable and data.startswith("226"):
            data = "226 Transfer done (but failed to open directory).\r\n"
        if options.misdirect and data.startswith("227"):
            # The wrong address is this server's too, and refuses whoever goes there.
            high, low = map(int, re.findall(r"\d+", data)[-2:])
            self.decoy = socket.socket()
            self.decoy.bind((DECOY, high * 256 + low))
        super().push(data)


Control.proto_cmds = {
    name: rules
    for name, rules in ControlBase.proto_cmds.items()
    if name not in options.without.split(",")
}
Control.authorizer = DummyAuthorizer()
Control.authorizer.add_user("app", options.password, options.root, perm="elradfmwMT")
Control.authorizer.add_anonymous(options.root)
logging.basicConfig(level=logging.WARNING)
server = FTPServer(socket.create_server(("127.0.0.1", options.port)), Control)
print("listening")
server.serve_forever()
