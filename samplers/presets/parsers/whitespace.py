"""Normalizes the spaces of text that was copied from a web page."""

import re

_QUOTED_OR_SPACE = re.compile(r"""(?<!\w)(?:"[^"\n]*"|'[^'\n]*')|([\u00a0\u2000-\u200a\u202f\u3000])""")


def replace_special_spaces(text: str) -> str:
    """Replace each no-break or similar space outside quotes by a plain one."""
    return _QUOTED_OR_SPACE.sub(lambda match: " " if match[1] else match[0], text)
