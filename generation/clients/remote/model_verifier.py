"""Detects that a server has another model than the one that was loaded."""

import time

from samplerlab.generation.clients.remote.adapters.base import ServerAdapter
from samplerlab.generation.clients.remote.logprobs_probe import ProbeFunction, ProbeResult, has_same_distribution
from samplerlab.generation.schemas.errors import ModelChangedError, ModelChoiceError

_MAX_IDLE_SECONDS = 30  # after a longer time without a reply, the server may have restarted unnoticed


class ModelVerifier:
    """Raises ModelChangedError if the server of `adapter` no longer has the model that `fingerprint` identifies.

    llama-server ignores the model name in a request, and any engine can give an old name to new weights.
    """

    def __init__(self, adapter: ServerAdapter, fingerprint: str) -> None:
        self._adapter, self._fingerprint = adapter, fingerprint
        self.reply_model_id = ""  # for a hosted API, the snapshot that the model's alias means
        self.may_have_restarted = False
        self._reply_time = time.monotonic()

    def verify_server(self, request_probe: ProbeFunction, probe_result: ProbeResult) -> None:
        """Compare the model's description, and after a possible restart its logprobs. Call it before each request."""
        try:
            is_same = self._adapter.fetch_fingerprint() == self._fingerprint
        except ModelChoiceError:
            is_same = False
        needs_probe = self.may_have_restarted or time.monotonic() > self._reply_time + _MAX_IDLE_SECONDS
        if is_same and needs_probe and self._adapter.is_self_hosted:
            self.may_have_restarted = True  # so that other threads also probe until this one has its result
            is_same = has_same_distribution(request_probe, probe_result)
            self.may_have_restarted = not is_same
        if not is_same:
            raise self._create_error()

    def verify_reply(self, model_id: str) -> None:
        """Compare the model that a reply names with that of the first reply. An empty `model_id` matches any."""
        self.reply_model_id, self._reply_time = self.reply_model_id or model_id, time.monotonic()
        if model_id not in ("", self.reply_model_id):
            raise self._create_error()

    def _create_error(self) -> ModelChangedError:
        self._adapter.has_model_changed = True
        origin, model_id = self._adapter.address.origin, self._adapter.model_id
        return ModelChangedError(f"{origin} now has another model than the {model_id} that it had when it was loaded")
