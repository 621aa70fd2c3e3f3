"""Runs llama-server on loopback, and reads its logits and its post-sampling distributions."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
from tiny_gguf import PIECES

LLAMA_SERVER_PATH = shutil.which("llama-server")
XLLAMACPP_SERVER = (sys.executable, "-P", str(Path(__file__).with_name("xllamacpp_server.py")))
_NO_SAMPLERS = {"samplers": [], "mirostat": 0}


class LlamaServerClient:
    def __init__(self, port):
        self.port = port

    def send_request(self, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            response = connection.getresponse()
            return response.status, json.loads(response.read().decode(errors="replace"))
        finally:
            connection.close()

    def request_completion(self, prompt, **body):
        fixed_fields = {"prompt": prompt, "n_probs": len(PIECES), "cache_prompt": False, "return_tokens": True}
        status, reply = self.send_request("/completion", body | fixed_fields)
        assert status == 200, reply
        return reply

    def fetch_logits(self, prompt):
        """Return the raw logits after `prompt`.

        The tiny model fixes token 0's logit at 0, so logprobs determine them.
        """
        reply = self.request_completion(prompt, n_predict=1, **_NO_SAMPLERS)
        logprobs = _to_dense_array(reply["completion_probabilities"][0]["top_logprobs"], "logprob")
        return (logprobs - logprobs[0]).astype(np.float32)

    def sample_tokens(self, prompt, **body):
        """Return (token id, post-sampling distribution) for each token of a completion of `prompt`."""
        reply = self.request_completion(prompt, post_sampling_probs=True, **body)
        return [(step["id"], _to_dense_array(step["top_probs"], "prob")) for step in reply["completion_probabilities"]]


def _to_dense_array(entries, field):
    values = np.zeros(len(PIECES))
    for entry in entries:
        values[entry["id"]] = entry[field]
    return values


@contextmanager
def run_llama_server(directory, *arguments, is_deterministic=True, program=(LLAMA_SERVER_PATH,), port=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = port or listener.getsockname()[1]
    # One thread and a float32 cache, so that the same tokens always give the same logits.
    determinism_flags = (
        ["-t", "1", "-np", "1", "-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-warmup"] if is_deterministic else []
    )
    log_path = directory / f"llama-{port}.log"
    with log_path.open("w") as output:
        process = subprocess.Popen(
            [
                *program,
                "--host",
                "127.0.0.1",
                "--port",
                str(port),
                "--offline",
                *determinism_flags,
                *map(str, arguments),
            ],
            stdout=output,
            stderr=output,
            env=os.environ | {"LLAMA_CACHE": str(directory)},
        )
    server = LlamaServerClient(port)
    try:
        for _ in range(3000):
            assert process.poll() is None, log_path.read_text(errors="replace")
            try:
                if server.send_request("/health")[0] == 200:
                    break
            except OSError:
                pass
            time.sleep(0.02)
        yield server
    finally:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):  # a router starts one for each model
                child.kill()
        process.kill()
        process.wait()
