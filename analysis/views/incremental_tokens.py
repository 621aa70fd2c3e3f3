"""Renders the tokens of a streaming completion, with a cache of the spans that have not changed."""

from collections.abc import Collection

from markupsafe import Markup

from samplerlab.analysis.views.token_text import render_tokens
from samplerlab.generation.schemas.completion import Completion


class IncrementalTokenRenderer:
    def __init__(self) -> None:
        # The key is a token's position, text, highlight flag and step record, since all of these can change: a
        # search replaces earlier tokens, and a matched stop string truncates their text.
        self._spans: dict[tuple[int, str, bool, bytes], str] = {}

    def render_range(
        self, completion: Completion, start: int, marked_positions: Collection[int], end: int | None = None
    ) -> Markup:
        """Render the tokens of `completion` from `start` to `end`, and highlight those at `marked_positions`."""
        records, size = completion.records.tobytes(), completion.records.itemsize
        keys = [
            (position, text, position in marked_positions, records[position * size : (position + 1) * size])
            for position, text in enumerate(completion.token_texts[start:end], start)
        ]
        spans = {key: self._spans.get(key, "") for key in keys}
        if missing_keys := [key for key in keys if not spans[key]]:
            offset = missing_keys[0][0]
            steps = completion.slice_after(offset, completion.ends[offset - 1] if offset else 0).build_step_columns()
            columns = {name: values if isinstance(values, list) else values.tolist() for name, values in steps.items()}
            for key in missing_keys:
                position, text, *_ = key
                step = {name: values[position - offset : position - offset + 1] for name, values in columns.items()}
                step["alternatives"] = [[label for label, _ in completion.list_top_tokens(position)]]
                spans[key] = render_tokens([text], step, marked_positions, position)
        self._spans = spans
        return Markup("".join(spans.values()))
