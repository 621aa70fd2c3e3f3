"""Translates errors from the Hugging Face Hub into messages with a cause and a remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import errors

DISK_SPACE_HINT = (
    "Free some space (`hf cache prune` removes unfinished downloads), or point HF_HOME at another directory"
)
_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)
_MODEL_NOT_FOUND_MESSAGE = (
    "there is no such directory, and the Hugging Face Hub offers no such model. "
    "Check the name; for a private model, run `hf auth login`"
)


@contextmanager
def translate_hub_errors(revision: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the library propagates the errors of its HTTP client and of Xet storage
        raise ValueError(_describe_hub_error(error, revision)) from error


def _describe_hub_error(error: BaseException, revision: str) -> str:
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    match error:
        case errors.GatedRepoError():
            return "it is gated. Accept its terms on huggingface.co, then run `hf auth login`"
        case errors.HFValidationError():
            return _MODEL_NOT_FOUND_MESSAGE
        case errors.RevisionNotFoundError():
            return f"its repository has no branch called {revision[:100]}, and no such tag or commit"
        case errors.HfHubHTTPError():
            return _describe_http_status(error.response.status_code)
        case errors.OfflineModeIsEnabled():
            return "it is not downloaded yet, and HF_HUB_OFFLINE is set. Unset that, or give a directory that holds it"
        case OSError() if error.errno in _WRITE_ERRNOS:
            return f"it could not be saved ({error.strerror}). {DISK_SPACE_HINT}"
    detail = str(error).strip().partition("\n")[0].rstrip(".")[:200] or type(error).__name__
    return (
        f"the Hugging Face Hub cannot be reached, or the download was interrupted ({detail}). "
        "Check the network and try again, which keeps the finished files, or give a directory that holds the model"
    )


def _describe_http_status(status: int) -> str:
    if status in (401, 404):  # 401 hides whether a private model exists
        return _MODEL_NOT_FOUND_MESSAGE
    if status == 403:
        return f"the Hugging Face Hub denies access (HTTP {status}). Run `hf auth login` with a token that may read it"
    return f"the Hugging Face Hub is overloaded or unavailable (HTTP {status}). Try again later"
