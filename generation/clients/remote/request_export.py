"""Checks that a server can run a request exactly, and converts its chains and options to request fields."""

from __future__ import annotations

from typing import TYPE_CHECKING

from samplerlab.generation.clients.remote.adapters.base import JsonObject
from samplerlab.generation.clients.remote.step_records import classify_logprobs
from samplerlab.generation.schemas.request import GenerationRequest

if TYPE_CHECKING:
    from samplerlab.generation.clients.remote.client import RemoteClient


def export_request(client: RemoteClient, request: GenerationRequest) -> list[JsonObject]:
    """Return the request fields for each chain of `request`, or raise ValueError."""
    request.validate_size()
    options = request.options
    if request.decoder_stage or any(checkpoint.is_forced for checkpoint in request.checkpoints.values()):
        raise ValueError(f"{client.adapter.title} cannot search or continue from chosen tokens. Load the model locally")
    if any(len(stop) > 1 for stop in options.stop_token_ids):
        raise ValueError("stop_token_ids: a server takes single token ids, not sequences")
    has_surprisals = client.max_top_count and all(
        classify_logprobs(client.logprobs_stage, c)[0] for c in request.chains
    )
    if options.best_of > options.n and not has_surprisals:
        raise ValueError(
            f"best_of needs the model's logprobs, and the server gives {client.logprobs_stage.description}"
        )
    fields = {name: getattr(options, name) for name in ("max_tokens", "min_tokens", "stop")}
    fields["stop_token_ids"] = [stop[0] for stop in options.stop_token_ids]
    return [client.export_settings(chain, **fields) for chain in request.chains]
