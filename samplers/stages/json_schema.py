from typing import Any

from samplerlab.samplers.grammar import schemas
from samplerlab.samplers.grammar.constraint import GrammarConstraint
from samplerlab.samplers.grammar.matcher import LarkGrammar
from samplerlab.samplers.grammar.unique_keys import UniqueKeyMatcher
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters


class JsonSchema(GrammarConstraint):
    """Keep only the tokens with which the output can still become JSON that matches a schema."""

    name = "json_schema"
    example = (
        'json_schema({"type": "object", "properties": {"answer": {"type": "string", "maxLength": 60}}, '
        '"required": ["answer"], "additionalProperties": false})'
    )
    formula = (
        "Keep a token if the output plus that token is a prefix of a JSON value that matches the schema. "
        "Keep the EOS tokens if the output is a complete match."
    )
    source = "JSON Schema 2020-12"

    schema: dict[str, Any] = parameters.define_literal(
        "A JSON Schema; {} allows any JSON.", "a JSON Schema, as a dict or as JSON text", schemas.parse_schema
    )

    def build_grammar(self) -> LarkGrammar:
        return schemas.translate_schema(self.schema)

    def start(self, history: TokenHistory) -> Any:
        return UniqueKeyMatcher.from_grammar(history.require_vocabulary(), self._grammar)
