"""Patterns for string formats. llguidance's own allow some invalid values, and cover only the standard format names."""

import re
from typing import Any

_MULTIPLE_OF_4 = "(?:0[48]|[2468][048]|[13579][26])"  # from 04 to 96
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"  # Python and most databases have no year 0
_MONTH_AND_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_MONTH_AND_DAY}|(?:[0-9]{{2}}{_MULTIPLE_OF_4}|{_MULTIPLE_OF_4}00)-02-29)"
_HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_AND_MINUTE}:[0-5][0-9](?:\.[0-9]+)?(?:[zZ]|[+-]{_HOUR_AND_MINUTE})"  # without leap seconds
_UUID = "h{8}-h{4}-%sh{3}-%sh{3}-h{12}"
_BASE64 = "^(?:c{4})*(?:c{2}==|c{3}=)?$".replace("c", "[A-Za-z0-9+/]")
_PATTERNS = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}[tT]{_TIME}$",
    "uuid": f"^{_UUID % ('h', 'h')}$".replace("h", "[0-9a-fA-F]"),
    **{f"uuid{n}": f"^{_UUID % (n, '[89abAB]')}$".replace("h", "[0-9a-fA-F]") for n in range(1, 9)},
    **dict.fromkeys(("byte", "base64"), _BASE64),
}
_HOSTNAME = {"format": "hostname", "maxLength": 253}
# Each substitute allows the values of its format, or a subset of them.
_SUBSTITUTES: dict[str, dict[str, Any]] = {
    **{name: {"pattern": pattern} for name, pattern in _PATTERNS.items()},
    **{name: {"format": "uri"} for name in ("url", "iri", "uri-reference", "iri-reference")},
    "hostname": _HOSTNAME,
    "idn-hostname": _HOSTNAME,
    "idn-email": {"format": "email"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
}
# Formats that constrain nothing: pydantic's for arbitrary strings, and OpenAPI's numeric storage types.
_ANNOTATION = re.compile(r"(file-|directory-)?path|binary|password|u?int\d*|float|double")


def translate_format(name: Any) -> dict[str, Any]:
    """Return the constraints that implement `"format": name`. llguidance reports unknown names."""
    return {} if _ANNOTATION.fullmatch(str(name)) else _SUBSTITUTES.get(str(name), {"format": name})
