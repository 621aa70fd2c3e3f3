"""Runs Ollama on loopback with its own model directory, and creates models in it from GGUF files."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import psutil

OLLAMA_PATH = shutil.which("ollama")


class OllamaServer:
    """`stop_process` and `start_process` restart it on the same port, with the same models."""

    def __init__(self, directory, environment):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.directory, self.url = directory, f"http://127.0.0.1:{self.port}"
        self.models_directory = directory / "models"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
        self.environment = inherited | {
            "HOME": str(directory),  # Ollama writes a key pair to ~/.ollama
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_MODELS": str(self.models_directory),
            "OLLAMA_NO_CLOUD": "1",  # otherwise it contacts ollama.com
            **environment,
        }

    def start_process(self):
        log_path = self.directory / "ollama.log"
        with log_path.open("a") as log:
            self.process = subprocess.Popen([OLLAMA_PATH, "serve"], stdout=log, stderr=log, env=self.environment)
        for _ in range(6000):
            assert self.process.poll() is None, log_path.read_text(errors="replace")
            connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
            with suppress(OSError):
                connection.request("GET", "/api/version")
                connection.getresponse().close()
                connection.close()
                return
            time.sleep(0.02)
        raise TimeoutError(log_path.read_text(errors="replace"))

    def stop_process(self):
        """Kill the server and its runners, as a crash would."""
        runners = psutil.Process(self.process.pid).children(recursive=True) if self.process.poll() is None else []
        self.process.kill()
        for runner in runners:
            with suppress(psutil.NoSuchProcess):
                runner.kill()
        self.process.wait()

    def create_model(self, name, gguf_path=None, modelfile=""):
        """Run `ollama create`, and return the model's address. `modelfile` needs a FROM line without `gguf_path`."""
        path = self.directory / "Modelfile"
        path.write_text((f"FROM {gguf_path}\n" if gguf_path else "") + f"{modelfile}\nPARAMETER num_thread 1\n")
        command = [OLLAMA_PATH, "create", name, "-f", path]
        result = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return f"{self.url}#{name}"


@contextmanager
def run_ollama(directory, **environment):
    """Yield a running `OllamaServer` that keeps all its files in `directory`. Keywords are environment variables."""
    server = OllamaServer(directory, environment)
    try:
        server.start_process()
        yield server
    finally:
        server.stop_process()
