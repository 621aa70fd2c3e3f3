"""The values that the parent and a worker process exchange. They are pickled over the worker's standard streams.

A request is (method name, arguments). Its reply is any number of `LogitsHeader`s, each followed by raw float32 rows,
and then the method's result or its exception.
"""

from typing import Literal, NamedTuple

# ("fork", source id, new id), ("truncate", sequence id, length) or ("free", sequence id, 0)
SequenceOperation = tuple[Literal["fork", "truncate", "free"], int, int]


class SequenceInput(NamedTuple):
    sequence_id: int
    token_ids: list[int]  # the whole sequence, so that the worker can recompute whatever its KV cache lacks
    output_count: int


class LogitsHeader(NamedTuple):
    row_indices: list[int]  # in the result of the forward pass


class GgufVocabulary(NamedTuple):
    pieces: list[bytes]
    bos_token_id: int | None
    eos_token_id: int | None
    end_token_ids: list[int]  # all tokens that end generation
    control_token_ids: list[int]
    adds_bos_token: bool
    adds_eos_token: bool
    chat_templates: dict[str, str]  # by name: "default" and "tool_use"


class WeightsDescription(NamedTuple):
    quantization: str  # such as "Q4_K_M"
    context_length: int
    bytes_per_token: int
    bytes_per_sequence: int  # of a recurrent state
    layer_count: int
    hidden_size: int
    gpu_layer_count: int
    gpu_name: str
    build: str  # of llama.cpp, such as "b11669"
