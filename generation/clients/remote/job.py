"""The state of one request to a server. Its threads write it, and any thread may read it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import islice, product
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from samplerlab.generation.clients.remote.step_records import build_step_records
from samplerlab.generation.engine.job_base import JobBase
from samplerlab.generation.schemas.completion import Completion
from samplerlab.generation.schemas.records import RECORD_DTYPE
from samplerlab.generation.schemas.request import GenerationRequest
from samplerlab.generation.schemas.server import ServerPrompt, ServerReply

if TYPE_CHECKING:
    from samplerlab.generation.clients.remote.client import RemoteClient
    from samplerlab.generation.clients.remote.reply_builder import ReplyBuilder


@dataclass
class _RunningText:
    """One attempt at a completion."""

    builder: ReplyBuilder
    records: np.ndarray = field(default_factory=lambda: np.zeros(0, RECORD_DTYPE))  # of a prefix of its tokens


class RemoteJob(JobBase):
    """The remote implementation of `RequestHandle`. Each completion is one HTTP request, so none is resumable.

    After an error no new request starts, but those in progress finish, so that their texts are kept.
    """

    def __init__(self, client: RemoteClient, request: GenerationRequest, settings: Sequence[dict[str, Any]]) -> None:
        super().__init__(request)
        self._client, self._settings = client, settings
        self._lock = threading.RLock()
        self._abort_event = threading.Event()
        self._updates: SimpleQueue[int | Completion | None] = SimpleQueue()  # None follows the last
        self._running_texts: dict[int, _RunningText] = {}
        # Requests for one prompt are consecutive, which lets the server reuse its KV cache.
        keys = product(range(len(request.prompts)), range(request.options.best_of), range(len(request.chains)))
        indices = (request.get_completion_index(chain, prompt, sample) for prompt, sample, chain in keys)
        self._pending_indices = (index for index in indices if index not in request.skipped_indices)
        self._thread_count = min(client.concurrency, request.completion_count)
        for _ in range(self._thread_count):
            threading.Thread(target=self._run_requests, name="samplerlab-request", daemon=True).start()

    @property
    def progress_fraction(self) -> float:
        max_tokens = self.request.options.max_tokens or float("inf")
        with self._lock:
            running_progress = sum(len(text.builder.tokens) / max_tokens for text in self._running_texts.values())
            finished_count = len(self._finished_completions) + len(self.request.skipped_indices)
        return min(1.0, (finished_count + running_progress) / self.request.completion_count)

    def cancel_request(self) -> None:
        """Cancel the job and mark it as done immediately.

        A thread that waits for the server closes its connection at the next chunk.
        """
        with self._lock:
            self.is_cancelled = True
            self._abort_event.set()
            self._mark_done()

    def get_completions(self) -> list[Completion]:
        with self._lock:
            completions = {index: self._build_completion(index) for index in self._running_texts}
            completions |= self._finished_completions
        return [completions[index] for index in sorted(completions)]

    def get_checkpoint(self, start: int) -> tuple[list[Completion], list[Completion]]:
        with self._lock:
            finished = list(islice(self._finished_completions.values(), start, None))
        return [completion for completion in finished if completion.finish_reason != "cancelled"], []

    def iter_updates(self) -> Iterator[Completion]:
        lengths: dict[int, tuple[int, int]] = {}  # of the last update, by index; a slow reader skips some
        while (update := self._updates.get()) is not None:
            if isinstance(update, Completion):
                yield update
                continue
            with self._lock:
                completion = self._build_completion(update) if update in self._running_texts else None
            if completion and lengths.get(update, (0, 0)) < (length := (len(completion.text), len(completion.ends))):
                lengths[update] = length
                yield completion
        if self.error:
            raise self.error

    def _run_requests(self) -> None:
        try:
            while (index := self._take_index()) is not None:
                self._generate_text(index)
        except CancelledError:
            pass
        except BaseException as error:  # raised again in the thread that waits for the job
            with self._lock:
                self.error = self.error or (None if self.is_done else error)
                self._abort_event.set()
        with self._lock:
            self._thread_count -= 1
            if not self._thread_count:
                self._mark_done()

    def _take_index(self) -> int | None:
        with self._lock:
            return None if self._abort_event.is_set() else next(self._pending_indices, None)

    def _generate_text(self, index: int) -> None:
        chain_index, prompt_index, sample_index = self.request.split_completion_index(index)
        prompt, options = self._get_prompt(prompt_index), self.request.options

        def record_progress(builder: ReplyBuilder) -> None:
            if not self.request.should_continue():
                self.cancel_request()
            if self.is_cancelled:
                raise CancelledError
            if index not in self._running_texts or self._running_texts[index].builder is not builder:
                self._running_texts[index] = _RunningText(builder)
            if self.request.stream_tokens and not builder.finish_reason:
                self._updates.put(index)

        reply = self._client.fetch_completion(
            prompt,
            self._settings[chain_index],
            seed=derive_seed(options.seed, prompt, sample_index),
            stop=options.stop,
            on_chunk=record_progress,
            lock=self._lock,
            cancel_event=self._abort_event,
            is_interactive=self.request.is_interactive,
        )
        with self._lock:
            if not self.is_done:
                self._store_completion(self._build_completion(index, reply))

    def _get_prompt(self, prompt_index: int) -> ServerPrompt:
        prompt = self.request.prompts[prompt_index]
        return prompt.server_prompt or ServerPrompt(token_ids=prompt.token_ids)

    def _store_completion(self, completion: Completion) -> None:
        del self._running_texts[completion.index]
        self._finished_completions[completion.index] = completion
        self._updates.put(completion)

    def _mark_done(self) -> None:
        if not self.is_done:
            for index in [] if self.error else list(self._running_texts):
                self._store_completion(replace(self._build_completion(index), finish_reason="cancelled"))
            self._done_event.set()
            self._updates.put(None)

    def _build_completion(self, index: int, final_reply: ServerReply | None = None) -> Completion:
        chain_index, prompt_index, sample_index = self.request.split_completion_index(index)
        chain, prompt, text = (
            self.request.chains[chain_index],
            self._get_prompt(prompt_index),
            self._running_texts[index],
        )
        reply = final_reply or replace(text.builder.build_reply(), finish_reason=None)
        new_records = build_step_records(reply.tokens[len(text.records) :], self._client.logprobs_stage, chain)
        text.records = np.concatenate([text.records, new_records])
        is_unlimited = reply.finish_reason == "length" and self.request.options.max_tokens is None
        keeps_top_logprobs = self.request.keep_top_logprobs
        return Completion(
            text=reply.text,
            token_ids=text.records["token_id"].astype(np.int64).tolist(),
            finish_reason="context_full" if is_unlimited else reply.finish_reason,
            chain=chain,
            prompt=self.request.prompts[prompt_index].original,
            prompt_index=prompt_index,
            sample=sample_index,
            index=index,
            detail="",
            score=None,
            prompt_token_ids=prompt.token_ids,
            records=text.records,
            ends=list(reply.ends),
            feedback=[None] * len(reply.tokens),
            vocab=self._client.vocab,
            server_prompt=prompt,
            server_tokens=reply.tokens
            if keeps_top_logprobs
            else tuple(t._replace(top_logprobs=()) for t in reply.tokens),
            usage=reply.usage,
        )


def derive_seed(seed: int, prompt: ServerPrompt, sample_index: int) -> int:
    """Return a request's seed, which does not depend on the other prompts. It fits a signed 32-bit integer."""
    key = ascii((seed, prompt.messages or prompt.text or prompt.token_ids, sample_index))
    return int.from_bytes(sha256(key.encode()).digest()[:4]) >> 1
