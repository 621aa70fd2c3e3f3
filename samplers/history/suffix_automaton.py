"""An index of all substrings of a token sequence (Blumer et al. 1985), built in linear time."""

from collections.abc import Sequence


class SuffixAutomaton:
    """A state represents the substrings that end at the same positions. State 0 represents the empty string."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens = tokens
        self._transitions: list[dict[int, int]] = [{}]
        self._links = [-1]  # the state of the longest suffix that is not in this state
        self._lengths = [0]  # of the state's longest substring
        self._first_ends = [0]  # the exclusive end of the first occurrence
        self._suffix_states: dict[int, list[int]] = {}
        last_state = 0
        for token in tokens:
            last_state = self._append_token(last_state, token)

    def find_repeats(self, end: int, min_length: int, max_length: int) -> dict[int, int]:
        """Map each token that follows an earlier occurrence of a suffix of tokens[:end] to the longest such suffix.

        Lengths are capped at `max_length`, and those below `min_length` (at least 1) are omitted.
        """
        if max_length not in self._suffix_states:
            self._suffix_states[max_length] = self._find_suffix_states(max_length)
        state, first_ends, repeats = self._suffix_states[max_length][end], self._first_ends, dict[int, int]()
        while (length := min(self._lengths[state], max_length)) >= min_length:
            for token, target in self._transitions[state].items():
                if first_ends[target] <= end:
                    repeats.setdefault(token, length)
            state = self._links[state]
        return repeats

    def _find_suffix_states(self, max_length: int) -> list[int]:
        """Return, for each `end`, the state of the last `max_length` tokens of tokens[:end]."""
        states = [0]
        for token in self._tokens:
            state = self._transitions[states[-1]][token]
            while self._lengths[self._links[state]] >= max_length:
                state = self._links[state]
            states.append(state)
        return states

    def _append_token(self, last_state: int, token: int) -> int:
        transitions, links, lengths = self._transitions, self._links, self._lengths
        new_state, state = self._add_state({}, 0, lengths[last_state] + 1, lengths[last_state] + 1), last_state
        while state >= 0 and token not in transitions[state]:
            transitions[state][token], state = new_state, links[state]
        if state < 0:
            return new_state
        target = links[new_state] = transitions[state][token]
        if lengths[target] > lengths[state] + 1:  # the shorter substrings of `target` now end at one more position
            clone = self._add_state(
                dict(transitions[target]), links[target], lengths[state] + 1, self._first_ends[target]
            )
            links[target] = links[new_state] = clone
            while state >= 0 and transitions[state][token] == target:
                transitions[state][token], state = clone, links[state]
        return new_state

    def _add_state(self, transitions: dict[int, int], link: int, length: int, first_end: int) -> int:
        self._transitions.append(transitions)
        self._links.append(link)
        self._lengths.append(length)
        self._first_ends.append(first_end)
        return len(self._lengths) - 1
