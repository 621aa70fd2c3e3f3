"""A mock of the Hugging Face Hub's HTTP API on loopback, with fault injection."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "a" * 40
TOKEN = "a-token-for-tests"
_PATH_PATTERN = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?")


@dataclass
class MockRepository:
    files: dict[str, bytes]
    access: str = "open"  # or private or gated: both need the token
    error_response: tuple[int, str] | None = None  # a status and an error code, for every request about a file
    revisions: dict[str, dict[str, bytes]] = field(default_factory=dict)  # the files of branches other than main


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.file_requests = []  # the file name and the first byte offset of each GET request
        self.transform_body = lambda name, body: (
            body
        )  # the bytes to send; Content-Length is always that of the whole body
        self.responding_event = threading.Event()
        self.responding_event.set()


@contextmanager
def run_mock_hub():
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.responding_event.set()
        hub.shutdown()


class _HubRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.responding_event.wait(60)
        with suppress(ConnectionError):
            self._handle_request()

    do_HEAD = do_GET

    def _handle_request(self):
        path_match = _PATH_PATTERN.fullmatch(self.path.partition("?")[0])
        name, kind, revision, file = map(unquote, path_match.groups("") if path_match else [""] * 4)
        repository, commit = _select_revision(self.server.repositories.get(name), revision)
        is_authorized = self.headers["Authorization"] == f"Bearer {TOKEN}"
        if repository is None or (repository.access == "private" and not is_authorized):
            self._send_error(*((404, "RepoNotFound") if is_authorized else (401, "")))
        elif commit is None:
            self._send_error(404, "RevisionNotFound")
        elif kind == "tree":
            entries = [
                {"type": "file", "path": n, "size": len(b), "oid": _compute_etag(b)}
                for n, b in repository.files.items()
            ]
            self._send_response(200, json.dumps(entries).encode())
        elif kind != "resolve":
            model_info = {"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in repository.files]}
            self._send_response(200, json.dumps(model_info).encode())
        elif repository.access == "gated" and not is_authorized:
            self._send_error(401, "GatedRepo")
        elif repository.error_response or file not in repository.files:
            self._send_error(*repository.error_response or (404, "EntryNotFound"))
        else:
            self._send_file(file, repository.files[file], commit)

    def _send_file(self, name, body, commit):
        first_byte = int(re.sub(r"\D", "", self.headers["Range"] or "0"))
        headers = {"X-Repo-Commit": commit, "ETag": _compute_etag(body), "Content-Length": len(body) - first_byte}
        if first_byte:
            headers["Content-Range"] = f"bytes {first_byte}-{len(body) - 1}/{len(body)}"
        if self.command == "GET":
            self.server.file_requests.append((name, first_byte))
        self._send_response(206 if first_byte else 200, b"", headers)
        if self.command == "GET":
            self.wfile.write(self.server.transform_body(name, body[first_byte:]))

    def _send_error(self, status, code):
        self._send_response(status, b"{}", {"X-Error-Code": code} if code else {})

    def _send_response(self, status, body, headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


def compute_commit(branch):
    return COMMIT if branch == "main" else _compute_etag(branch.encode())[:40]


def _select_revision(repository, revision):
    """Return the repository as it is at a branch or a commit, and that commit, which is None for an unknown one."""
    for branch, files in ({"main": repository.files} | repository.revisions if repository else {}).items():
        if (revision or "main") in (branch, compute_commit(branch)):
            return replace(repository, files=files), compute_commit(branch)
    return repository, None


def _compute_etag(body):
    return sha256(body).hexdigest()
