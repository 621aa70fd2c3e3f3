"""Determines on Linux whether the client of a loopback TCP connection runs under the server's account.

The uid comes from one netlink query. Finding the client process takes a system call for each open file on the machine,
and each would wait for the GIL while the engine thread is busy. This file therefore also runs as a child process, the
inspector, which does that search.
"""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address
from typing import Any

import psutil

type Address = tuple[str, int]

# The structures of sock_diag(7). One lookup takes microseconds, whereas reading /proc/net/tcp visits every socket.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_ESTABLISHED = 4, 20, 1, 1
_REQUEST = struct.Struct("=IHH8x BB2xI 4s16s16s4x8s")  # nlmsghdr, inet_diag_req_v2, inet_diag_sockid
_RESPONSE = struct.Struct("=4xH10x xB2x 40xQ 12xI")  # message type, state, socket cookie, uid
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_PROXY_PROGRAM = re.compile(
    r"nginx|openresty|apache2?|httpd|lighttpd|caddy|haproxy|envoy|traefik|squid|tinyproxy|stunnel\d*|varnishd|"
    r"ssh|sshd(-.*)?|dropbear|socat\d*|nc(\..*)?|ncat|netcat|rinetd|systemd-socket-proxyd|docker-proxy|rootlessport|"
    r"pasta(\..*)?|slirp4netns|kubectl|ngrok|cloudflared|tailscaled|frpc.*|bore|chisel|rathole|zrok|devtunnel|tor"
)


def is_owner_connection(client: Address, server: Address) -> bool:
    """Return whether `client` is a process of the server's account that is not a proxy.

    Return False if the operating system cannot identify it. Not reentrant.
    """
    with suppress(OSError, ValueError):
        socket_id = _find_own_socket(client, server)
        return socket_id is not None and _query_inspector(socket_id, client, server)
    return False


def _find_own_socket(local: Address, remote: Address) -> int | None:
    """Return the unique id of the established socket from `local` to `remote`, if it has this process's uid."""
    if sys.platform != "linux":
        return None
    (source, source_port), (destination, destination_port) = _normalize_address(local), _normalize_address(remote)
    header = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    query = (socket.AF_INET if len(source) == 4 else socket.AF_INET6, socket.IPPROTO_TCP, _ALL_STATES)
    ports = struct.pack("!HH", source_port, destination_port)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_REQUEST.pack(*header, *query, ports, source, destination, _NO_COOKIE))
        response = kernel.recv(4096, socket.MSG_DONTWAIT)
    message_type, state, socket_id, uid = _RESPONSE.unpack_from(response.ljust(_RESPONSE.size, b"\0"))
    # The state matters: a socket that its process has closed reports uid 0.
    return socket_id if (message_type, state, uid) == (_SOCK_DIAG_BY_FAMILY, _TCP_ESTABLISHED, os.geteuid()) else None


def _normalize_address(address: Address) -> tuple[bytes, int]:
    host = ip_address(address[0])
    return (getattr(host, "ipv4_mapped", None) or host).packed, address[1]


@lru_cache(maxsize=256)
def _query_inspector(socket_id: int, client: Address, server: Address) -> bool:
    """Ask the inspector process about the connection from `client` to `server`. Return True if it is not a proxy's.

    `socket_id` is only a cache key: unlike a port, it is never reused.
    """
    if start_inspector().poll() is not None:
        start_inspector.cache_clear()
    inspector = start_inspector()
    inspector.stdin.write(json.dumps([client, server]).encode() + b"\n")
    return json.loads(inspector.stdout.readline())


@cache
def start_inspector() -> Any:
    """Start the inspector process once and return it. It exits when this process does."""
    return subprocess.Popen([sys.executable, "-P", __file__], bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve_queries() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group
    process: psutil.Process | None = None
    for line in sys.stdin:
        is_direct = False
        with suppress(OSError, psutil.Error):
            client, server = json.loads(line)
            process, connections = _find_client_process(client, server, process)
            is_direct = not (_PROXY_PROGRAM.fullmatch(process.name()) or _has_foreign_client(connections))
        print(json.dumps(is_direct), flush=True)


def _find_client_process(
    client: Address, server: Address, previous: psutil.Process | None
) -> tuple[psutil.Process, list[Any]]:
    """Return the process that holds the connection, and all of its connections. `previous` is tried first."""
    expected = [_normalize_address(client), _normalize_address(server)]

    def is_match(item: Any) -> bool:
        return bool(item.raddr) and [_normalize_address(item.laddr), _normalize_address(item.raddr)] == expected

    with suppress(psutil.Error):
        if previous and previous.is_running() and any(map(is_match, connections := previous.net_connections("tcp"))):
            return previous, connections
    all_connections = psutil.net_connections("tcp")
    if (pid := next((item.pid for item in all_connections if is_match(item)), None)) is None:
        raise ProcessLookupError(f"the client at {client} has exited or, like sshd, hides its open files")
    return psutil.Process(pid), [item for item in all_connections if item.pid == pid]


def _has_foreign_client(connections: list[Any]) -> bool:
    """Return whether the process serves another account or machine, as any proxy does while it forwards for one."""
    ports = {item.laddr.port for item in connections if item.status == psutil.CONN_LISTEN}
    accepted = (item for item in connections if item.raddr and item.laddr.port in ports)
    return any(_find_own_socket(item.raddr, item.laddr) is None for item in accepted)


if __name__ == "__main__":
    _serve_queries()
