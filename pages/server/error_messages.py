"""Error messages for the browser. In classroom mode they reveal no server paths or internal errors."""

import logging
import os
import re
import sys
from functools import cache
from pathlib import Path

from samplerlab.analysis.storage.data_directory import get_data_directory
from samplerlab.pages.server import access
from samplerlab.pages.state import model_list

INTERNAL_ERROR_MESSAGE = "Something went wrong on the server. Its log has the details, so please tell your teacher."


def format_job_error(error: BaseException) -> str:
    """Return the message for a background job's `error`.

    A ValueError describes invalid input and is shown. In classroom mode, any other error is logged and replaced by
    `INTERNAL_ERROR_MESSAGE`.
    """
    if access.is_classroom_mode() and not isinstance(error, ValueError):
        logging.getLogger("samplerlab").error("A visitor's job failed: %r", error)
        return INTERNAL_ERROR_MESSAGE
    return redact_paths(str(error))


def redact_paths(text: str) -> str:
    """In classroom mode, replace each server path in `text` with its last component."""
    return _compile_path_pattern().sub(lambda match: Path(match[0]).name, text) if access.is_classroom_mode() else text


@cache
def _compile_path_pattern() -> re.Pattern[str]:
    model_paths = [source for name, source in model_list.get_launch_models().items() if name != source]
    directories = [
        str(get_data_directory()),
        *model_paths,
        os.environ.get("HF_HOME") or "~",
        "~",
        sys.prefix,
        str(Path(__file__).parents[2]),
    ]
    spellings = {str(path) for directory in directories for path in (directory, Path(directory).expanduser().resolve())}
    roots = sorted((root for root in spellings if Path(root).name and root != "~"), key=len, reverse=True)
    return re.compile(rf"""(?<![\w/\\])(?:{"|".join(map(re.escape, roots))})(?![\w-])(?:[/\\][^\s'"/\\]+)*""")
