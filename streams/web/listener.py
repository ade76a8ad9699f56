"""The web server's port, and the host names that it answers to."""

import errno
import ipaddress
import os
import socket
import sys
from typing import Any

import click

from streams.errors import MeshcastError
from streams.runtime.internals import WEB_PORT


def listen(conf: Any) -> socket.socket:
    """Open the port that Faust's settings name. Workers that were given none may run side by side."""
    if conf.web_transport.scheme != "tcp":
        raise MeshcastError("The web server speaks only TCP: leave --web-transport out, and use --web-port.")
    command = click.get_current_context(silent=True)
    is_default = conf.web_port == WEB_PORT and not (command and command.params.get("web_port"))
    try:
        try:
            return bind(conf.web_bind, conf.web_port)
        except OSError as error:
            if not (is_default and error.errno == errno.EADDRINUSE):
                raise
        listener = bind(conf.web_bind, 0)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise MeshcastError(
            f"Cannot serve on {conf.web_bind} port {conf.web_port} ({cause}): "
            "choose another --web-port or --web-bind, or pass --without-web."
        ) from None
    print(
        f"meshcast: Port {WEB_PORT} is taken, so this worker serves {url_of(listener)}", file=sys.__stderr__
    )
    return listener


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host if ":" in host else socket.gethostbyname(host), port), family=family)


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def is_own_name(host: str, listener: socket.socket, web_host: str) -> bool:
    """Whether no stranger's page can have this host name. One that could would rebind it to this address."""
    host = host.lower().rstrip(".")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        on_network = not ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        is_private = "." not in host or host.endswith((".local", ".internal", ".home.arpa"))
        return host in ("localhost", web_host.lower()) or (on_network and is_private)
    return True
