"""Mock inference servers on loopback. Routes, fields, defaults and sampler order follow each engine's source.

vLLM: entrypoints/openai/completion/serving.py. SGLang: entrypoints/openai/{serving_completions,serving_tokenize,
utils}.py. Ollama: api/types.go. LM Studio: its REST documentation. OpenAI: the types of its Python client.
"""

import json
import re
import socket
import threading
import zlib
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np

import samplerlab as sl

_WORDS = (
    "the a cat dog bird sat ran flew on under over mat hill tree and but then slept sang red old small quiet "
    "river stone cloud road house light night day rain wind fire salt iron glass song dream door field"
)
PIECES = ["</s>", ".", " é\u2028", *(f" {word}" for word in _WORDS.split())]
EOS_TOKEN_ID, CONTEXT_LENGTH = 0, 512
# Each engine's stage order, as (request field, default, chain text).
_PENALTIES = [
    ("frequency_penalty", 0, "penalties(frequency={}, count_prompt=false)"),
    ("presence_penalty", 0, "penalties(presence={}, count_prompt=false)"),
]
_REPETITION, _TEMPERATURE = ("repetition_penalty", 1, "penalties(repeat={})"), ("temperature", 1, "temperature({})")
_TOP_K, _TOP_P, _MIN_P = ("top_k", 0, "top_k({})"), ("top_p", 1, "top_p({})"), ("min_p", 0, "min_p({})")
_LLAMA_ORDER = [
    ("repeat_penalty", 1.1, "penalties(repeat={}, last_n=64)"),
    ("top_k", 40, "top_k({})"),
    ("top_p", 0.95, "top_p({})"),
    ("min_p", 0.05, "min_p({})"),
    ("temperature", 0.8, "temperature({})"),
]
_STAGE_ORDERS = {
    "vllm": [_REPETITION, *_PENALTIES, _TEMPERATURE, _MIN_P, _TOP_K, _TOP_P],
    "sglang": [*_PENALTIES, _REPETITION, _TEMPERATURE, _TOP_P, _TOP_K, _MIN_P],
    "openai": [*_PENALTIES, _TEMPERATURE, _TOP_P],
    "lmstudio": _LLAMA_ORDER,
    "ollama": _LLAMA_ORDER,
}
MOCK_ENGINES = tuple(_STAGE_ORDERS)
_OPENAI_FIELDS = {
    *("model", "messages", "prompt", "stream", "stream_options", "temperature", "top_p", "seed", "stop", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "max_tokens", "max_completion_tokens", "logprobs", "top_logprobs"),
}
_GENERATION_ROUTES = ("/v1/completions", "/v1/chat/completions", "/api/generate", "/api/chat", "/api/v1/chat")


class Reply(NamedTuple):
    """A scripted reply. In `MockServer.faults`, "empty", "broken", "unfinished", "closed" and "stall" also fit."""

    status: int
    body: object
    headers: tuple = ()


class LoggedRequest(NamedTuple):
    path: str
    body: dict | None
    headers: dict


class _Step(NamedTuple):
    token_id: int
    logprobs: np.ndarray

    def list_top_ids(self, count):
        return np.argsort(-self.logprobs, kind="stable")[:count].tolist()

    def format_entry(self, count, token_id=None):
        token_id = self.token_id if token_id is None else token_id
        piece = PIECES[token_id]
        entry = {"token": piece, "logprob": max(float(self.logprobs[token_id]), -9999), "bytes": list(piece.encode())}
        return entry | ({"top_logprobs": [self.format_entry(0, i) for i in self.list_top_ids(count)]} if count else {})


def tokenize_text(text):
    """A word outside the vocabulary becomes some other word."""
    words = re.findall(r" ?[^ .]+|\.", text)
    return [PIECES.index(w) if w in PIECES else 3 + zlib.crc32(w.encode()) % (len(PIECES) - 3) for w in words]


def render_messages(messages):
    return "".join(f"{message['role']}: {message['content']}." for message in messages) + " assistant:"


def normalize_logits(logits):
    return logits - np.logaddexp.reduce(logits)


class MockServer:
    """Tests may change its attributes while it runs. `rewrite_chain` receives and returns the `Chain` of a request."""

    def __init__(self, engine, *, api_key=None, rewrite_chain=lambda chain: chain, logprobs_mode=None, **attributes):
        self.engine, self.api_key, self.rewrite_chain = engine, api_key, rewrite_chain
        self.logprobs_mode = logprobs_mode or ("tempered" if engine == "sglang" else "raw")  # or "final" or "absent"
        self.model_ids, self.weights_seed, self.snapshot = ["mock"], 0, "2026-01"
        self.version, self.architecture, self.rejected_fields = "0.36.0", "llama", set()
        self.faults = deque()  # each generation request consumes one; None lets it succeed
        self.routes = {}  # by path, a `Reply` that replaces the engine's
        self.on_generation = lambda body: None
        self.requests, self.port, self._connections = [], 0, set()
        self.stop_event = threading.Event()
        vars(self).update(attributes)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def generation_requests(self):
        return [request for request in self.requests if request.path in _GENERATION_ROUTES]

    def start_serving(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler, bind_and_activate=False)
        self._server.mock, self._server.request_queue_size = self, 128
        self._server.server_bind()
        self._server.server_activate()
        self.port = self._server.server_address[1]
        self.stop_event.clear()
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop_serving(self):
        self.stop_event.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def compute_logits(self, token_ids):
        """Return the logits after `token_ids`, which depend on the last two."""
        logits = 1.5 * np.random.default_rng([self.weights_seed, *token_ids[-2:]]).standard_normal(len(PIECES))
        logits[EOS_TOKEN_ID] -= 1
        return logits

    def answer_request(self, path, body):
        """Return a `Reply`, or the list of events of a stream."""
        if path in self.routes:
            return self.routes[path]
        if body and body.get("model") not in self.model_ids:
            return self._create_error(404, f"The model `{body.get('model')}` does not exist.")
        if self.engine == "openai" and (
            unknown := (set(body or ()) - _OPENAI_FIELDS) | (set(body or ()) & self.rejected_fields)
        ):
            hint = " Use 'max_completion_tokens' instead." * (min(unknown) == "max_tokens")
            return self._create_error(400, f"Unsupported parameter: '{min(unknown)}'.{hint}")
        if self.engine == "sglang" and (body or {}).get("top_k") == 0:
            return self._create_error(400, "top_k must be -1 (disable) or at least 1, got 0.")
        prompt = (body or {}).get("prompt")
        if isinstance(prompt, list) and len(prompt) + (body.get("max_tokens") or 0) > CONTEXT_LENGTH:
            return self._create_error(400, f"This model's maximum context length is {CONTEXT_LENGTH} tokens.")
        if (description := self._describe_server(path, body)) is not None:
            return Reply(200, description)
        match self.engine, path:
            case "ollama", "/api/generate" | "/api/chat":
                return self._generate_for_ollama(body)
            case "lmstudio", "/api/v1/chat":
                return self._generate_for_lm_studio(body)
            case "lmstudio", _:
                return Reply(200, {"error": f"Unexpected endpoint or method. ({path}). Returning 200 anyway"})
            case "vllm" | "sglang", "/v1/completions" if body.get("echo") or "prompt_logprobs" in body:
                return Reply(200, self._score_prompt(body))
            case "vllm" | "sglang" | "openai", "/v1/completions" | "/v1/chat/completions":
                return self._generate_for_openai(body)
        return Reply(404, {"detail": "Not Found"})

    def _create_error(self, status, message):
        error = {"message": message, "type": "invalid_request_error", "code": status}
        return Reply(status, {"object": "error"} | error if self.engine == "sglang" else {"error": error})

    def _describe_server(self, path, body):
        match self.engine, path:
            case _, "/v1/models":
                owner = {"ollama": "library", "lmstudio": "organization_owner", "openai": "system"}.get(self.engine)
                details = {} if owner else {"root": "org/mock", "max_model_len": CONTEXT_LENGTH}
                return {"data": [{"id": name, "owned_by": owner or self.engine} | details for name in self.model_ids]}
            case ("vllm", "/version") | ("sglang", "/server_info") | ("ollama", "/api/version"):
                return {"version": self.version}
            case "vllm", "/tokenize" if "messages" in body:
                return {"tokens": tokenize_text(render_messages(body["messages"]))}
            case "vllm" | "sglang", "/tokenize" if "prompt" in body:
                return {"tokens": tokenize_text(body["prompt"])}
            case "vllm" | "sglang", "/detokenize":
                return {"prompt" if self.engine == "vllm" else "text": "".join(PIECES[i] for i in body["tokens"])}
            case "ollama", "/api/tags":
                return {"models": [{"name": name, "digest": f"{self.weights_seed:064}"} for name in self.model_ids]}
            case "ollama", "/api/show":
                return {
                    "template": "{{ .Messages }}",
                    "parameters": 'stop                           "<|end|>"',
                    "details": {"format": "gguf", "quantization_level": "Q4_K_M"},
                    "model_info": {"general.architecture": self.architecture},
                }
            case "lmstudio", "/api/v0/models":
                details = {"type": "llm", "compatibility_type": "gguf", "quantization": "Q4_K_M", "state": "loaded"}
                return {"data": [{"id": name} | details for name in self.model_ids]}
        return None

    def _sample_steps(self, body, settings, max_tokens):
        """Return the prompt's length, the steps and the stop: "length", the EOS token id or a stop string."""
        prompt = render_messages(body["messages"]) if "messages" in body else body["prompt"]
        token_ids = tokenize_text(prompt) if isinstance(prompt, str) else list(prompt)
        stages = [text.format(settings.get(name, default)) for name, default, text in _STAGE_ORDERS[self.engine]]
        chain = self.rewrite_chain(sl.Chain.parse(" | ".join(stages).replace("top_k(-1)", "top_k(0)")))
        sequence, generator = chain.start(token_ids), np.random.default_rng(settings.get("seed"))
        prompt_length, steps, text = len(token_ids), [], ""
        while len(steps) < (max_tokens or CONTEXT_LENGTH - prompt_length):
            logits = self.compute_logits(token_ids)
            probabilities = np.asarray(sequence.probs(logits.astype(np.float32)), np.float64)
            token_id = int(generator.choice(len(PIECES), p=probabilities / probabilities.sum()))
            with np.errstate(divide="ignore"):
                scores = {"tempered": logits / (settings.get("temperature") or 1), "final": np.log(probabilities)}
            steps.append(_Step(token_id, normalize_logits(scores.get(self.logprobs_mode, logits))))
            sequence.accept(token_id, logits.astype(np.float32))
            token_ids.append(token_id)
            text += PIECES[token_id]
            if token_id == EOS_TOKEN_ID:
                return prompt_length, steps, EOS_TOKEN_ID
            if stop := next((stop for stop in settings.get("stop", ()) if stop in text), None):
                return prompt_length, steps, stop
        return prompt_length, steps, "length"

    def _generate_for_openai(self, body):
        is_chat = "messages" in body
        max_tokens = body.get("max_completion_tokens") or body.get("max_tokens", None if is_chat else 16)
        prompt_length, steps, stop = self._sample_steps(body, body, max_tokens)
        top_count = 0 if self.logprobs_mode == "absent" else body.get("top_logprobs" if is_chat else "logprobs")
        choices = []
        for step, text in zip(steps, _list_step_texts(steps, stop), strict=True):
            if is_chat:
                has_logprobs = top_count and (step.token_id != EOS_TOKEN_ID or self.engine != "openai")
                logprobs = {"content": [step.format_entry(top_count)]} if has_logprobs else None
                choices.append({"delta": {"content": text}, "logprobs": logprobs, "finish_reason": None})
            else:
                logprobs = self._format_legacy_logprobs([step], top_count) if top_count else None
                token_ids = {"token_ids": [step.token_id]} if body.get("return_token_ids") else {}
                choices.append({"text": text, "logprobs": logprobs, "finish_reason": None} | token_ids)
        choices[-1]["finish_reason"] = "length" if stop == "length" else "stop"
        if self.engine == "vllm":
            choices[-1]["stop_reason"] = None if stop in ("length", EOS_TOKEN_ID) else stop
        if self.engine == "sglang":
            choices[-1]["matched_stop"] = None if stop == "length" else stop
        if not body.get("stream"):
            return Reply(200, {"choices": choices[-1:]})
        model = body["model"] + f"-{self.snapshot}" * (self.engine == "openai")
        usage = {"choices": [], "usage": {"prompt_tokens": prompt_length, "completion_tokens": len(steps)}}
        events = [{"model": model, "choices": [choice]} for choice in choices]
        return [*events, *([usage] if body.get("stream_options") else []), "[DONE]"]

    def _format_legacy_logprobs(self, steps, top_count):
        """vLLM adds the sampled token to the top logprobs. SGLang does not."""
        top_ids = [[step.token_id] * (self.engine != "sglang") + step.list_top_ids(top_count) for step in steps]
        return {
            "tokens": [PIECES[step.token_id] for step in steps],
            "token_logprobs": [float(step.logprobs[step.token_id]) for step in steps],
            "top_logprobs": [
                {PIECES[i]: max(float(step.logprobs[i]), -9999) for i in ids}
                for step, ids in zip(steps, top_ids, strict=True)
            ],
        }

    def _score_prompt(self, body):
        token_ids = [*body["prompt"], 1]  # with one generated token
        steps = [_Step(i, normalize_logits(self.compute_logits(token_ids[:n]))) for n, i in enumerate(token_ids)]
        if self.engine == "sglang":
            logprobs = self._format_legacy_logprobs(steps, body["logprobs"])
            logprobs["token_logprobs"][0] = logprobs["top_logprobs"][0] = None
            return {"choices": [{"logprobs": logprobs}]}
        entries = [
            {
                str(i): {
                    "logprob": float(step.logprobs[i]),
                    "rank": 1 + int((step.logprobs > step.logprobs[i]).sum()),
                    "decoded_token": PIECES[i],
                }
                for i in [step.token_id, *step.list_top_ids(body["prompt_logprobs"])]
            }
            for step in steps[1:-1]
        ]
        return {"choices": [{"prompt_logprobs": [None, *entries]}]}

    def _generate_for_ollama(self, body):
        options = body["options"]
        prompt_length, steps, stop = self._sample_steps(body, options, max(0, options["num_predict"]))

        def wrap_text(text):
            return {"message": {"role": "assistant", "content": text}} if "messages" in body else {"response": text}

        events = [
            wrap_text(text) | ({"logprobs": [step.format_entry(body["top_logprobs"])]} if body.get("logprobs") else {})
            for step, text in zip(steps, _list_step_texts(steps, stop), strict=True)
            if text
        ]
        counts = {"prompt_eval_count": prompt_length, "eval_count": len(steps)}
        return [
            *events,
            wrap_text("") | counts | {"done": True, "done_reason": "length" if stop == "length" else "stop"},
        ]

    def _generate_for_lm_studio(self, body):
        messages = [{"role": "system", "content": body["system_prompt"]}] if "system_prompt" in body else []
        prompt = {"messages": [*messages, {"role": "user", "content": body["input"]}]}
        prompt_length, steps, stop = self._sample_steps(prompt, body, body.get("max_output_tokens"))
        deltas = [{"type": "message.delta", "content": text} for text in _list_step_texts(steps, stop)]
        statistics = {"input_tokens": prompt_length, "total_output_tokens": len(steps)}
        return [{"type": "chat.start"}, *deltas, {"type": "chat.end", "result": {"stats": statistics}}]


def _list_step_texts(steps, stop):
    """Return the text that each step releases. It excludes the EOS token, and a stop string and what follows it."""
    pieces = ["" if step.token_id == EOS_TOKEN_ID else PIECES[step.token_id] for step in steps]
    text = "".join(pieces) if stop in ("length", EOS_TOKEN_ID) else "".join(pieces).partition(stop)[0]
    ends = np.cumsum([len(piece) for piece in pieces])
    return [text[end - len(piece) : end] for piece, end in zip(pieces, ends, strict=True)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        self.server.mock._connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.mock._connections.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        mock, length = self.server.mock, int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length)) if length else None
        mock.requests.append(LoggedRequest(self.path, body, dict(self.headers)))
        if mock.api_key and (header := self.headers.get("Authorization")) != f"Bearer {mock.api_key}":
            return self._send_reply(Reply(401, {"error": {"message": f"Incorrect API key provided: {header}"}}))
        fault = None
        if self.path in _GENERATION_ROUTES:
            mock.on_generation(body)
            with suppress(IndexError):
                fault = mock.faults.popleft()
        reply = fault if isinstance(fault, Reply) else mock.answer_request(self.path, body)
        if fault == "closed":
            self.close_connection = True
            return None
        if fault == "stall":
            mock.stop_event.wait()
        return self._send_reply(reply) if isinstance(reply, Reply) else self._send_stream(reply, fault)

    do_GET = do_POST

    def _send_reply(self, reply):
        data = json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in [*reply.headers, ("Content-Type", "application/json"), ("Content-Length", len(data))]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _send_stream(self, events, fault):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events[: {"empty": 0, "broken": 1, "unfinished": 1}.get(fault)]:
            text = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
            data = (f"{text}\n" if self.server.mock.engine == "ollama" else f"data: {text}\n\n").encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.close_connection = fault == "broken"
        self.wfile.write(b"40\r\ndata: {" if fault == "broken" else b"0\r\n\r\n")


@contextmanager
def run_mock_server(engine, **options):
    server = MockServer(engine, **options)
    server.start_serving()
    try:
        yield server
    finally:
        server.stop_serving()
