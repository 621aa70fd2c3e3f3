"""The part of `RequestHandle` that local and remote jobs share: completion, errors and waiting."""

import threading
from abc import ABC, abstractmethod

from samplerlab.generation.schemas.completion import Completion
from samplerlab.generation.schemas.request import GenerationRequest

_POLL_SECONDS = 0.5  # waiting with a timeout keeps Ctrl-C working on Windows


class JobBase(ABC):
    """The state of one submitted `request`. A subclass sets `_done_event` when it finishes, fails or is cancelled."""

    def __init__(self, request: GenerationRequest) -> None:
        self.request = request
        self.is_cancelled = False
        self.error: BaseException | None = None
        self._done_event = threading.Event()
        self._finished_completions: dict[int, Completion] = {}  # by index, in the order of finishing

    @abstractmethod
    def cancel_request(self) -> None: ...

    @abstractmethod
    def get_completions(self) -> list[Completion]: ...

    @property
    def is_done(self) -> bool:
        return self._done_event.is_set()

    def wait_until_done(self, timeout_seconds: float) -> bool:
        return self._done_event.wait(timeout_seconds)

    def wait_for_completions(self) -> list[Completion]:
        try:
            while not self.wait_until_done(_POLL_SECONDS):
                pass
        finally:
            self.cancel_request()
        if self.error:
            raise self.error
        return self.get_completions()
