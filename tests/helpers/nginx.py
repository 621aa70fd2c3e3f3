"""Runs a real nginx on loopback, as a reverse proxy for the app."""

import getpass
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from browser_app import wait_until

# Without further directives nginx rewrites Host to the upstream's address and adds no forwarding header.
_WEBSOCKET = 'proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "upgrade";'
_CONFIG = """
daemon off; master_process off; user {user}; pid nginx.pid; events {{}}
http {{
    access_log off; {temporary_paths}
    ssl_certificate certificate.pem; ssl_certificate_key key.pem;
    server {{
        listen 127.0.0.1:{http}; listen 127.0.0.1:{https} ssl;
        location / {{ proxy_pass {upstream}; {websocket} }}
        location /plain/ {{ proxy_pass {upstream}/; }}
        location /forwarded/ {{
            proxy_pass {upstream}/; {websocket}
            proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
        }}
        location /host/ {{ proxy_pass {upstream}/; {websocket} proxy_set_header Host $http_host; }}
    }}
    server {{ listen 127.0.0.1:{other_site}; default_type text/html; return 200 "<title>Another site</title>"; }}
}}
"""


@contextmanager
def run_nginx(directory, upstream):
    """Yield the ports by name: `http` and `https` proxy to `upstream`, and `other_site` serves an empty page.

    nginx runs under the current account, which is the hardest case for the app to distinguish from its owner.
    """
    executable = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not (executable and shutil.which("openssl")):
        pytest.skip("the proxy tests need nginx and openssl on PATH")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=lab.localhost -keyout key.pem -out certificate.pem"
    subprocess.run(["openssl", *request.split()], cwd=directory, check=True, capture_output=True)
    with ExitStack() as stack:
        ports = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in ("http", "https", "other_site")
        }
    paths = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    values = {"user": getpass.getuser(), "temporary_paths": paths, "upstream": upstream, "websocket": _WEBSOCKET}
    (directory / "nginx.conf").write_text(_CONFIG.format(**values, **ports))
    with subprocess.Popen([executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(lambda: (directory / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None, "nginx did not start"
            yield ports
        finally:
            process.kill()
