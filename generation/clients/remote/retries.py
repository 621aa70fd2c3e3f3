"""Repeats failed requests with exponential backoff. All threads of a client share one `RetryPolicy`."""

import logging
import random
import time
from collections.abc import Callable
from itertools import count
from math import inf

from samplerlab.generation.schemas.errors import ServerUnavailableError

MAX_FAILURE_COUNT = 5  # of one request, outside outages; the request itself may be the cause
INITIAL_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.25, 8.0
_POLL_SECONDS, _WARNING_INTERVAL_SECONDS = 0.2, 60
_logger = logging.getLogger("samplerlab")


class RetryPolicy:
    def __init__(self) -> None:
        self.status_message = ""  # why requests are waiting; empty while they succeed
        self._resume_time = 0.0  # from Retry-After, which applies to every request
        self._success_time, self._warning_time = 0.0, -inf

    def call_with_retries[T](
        self, function: Callable[[], T], max_outage_seconds: float, on_wait: Callable[[], None]
    ) -> T:
        """Return `function()`. Give up once no request has succeeded for `max_outage_seconds`.

        `on_wait` is polled between attempts, and raises to cancel.
        """
        failure_count, retry_time, first_failure_time = 0, 0.0, 0.0
        for attempt_index in count():
            while (delay := max(retry_time, self._resume_time) - time.monotonic()) > 0:
                on_wait()
                time.sleep(min(delay, _POLL_SECONDS))
            try:
                result = function()
                break
            except ServerUnavailableError as error:
                now = time.monotonic()
                first_failure_time, failure_count = first_failure_time or now, failure_count + (not error.is_outage)
                remaining_seconds = max(first_failure_time, self._success_time) + max_outage_seconds - now
                if (retry_after := error.retry_after_seconds or 0) > max_outage_seconds:
                    self.status_message = ""
                    raise ServerUnavailableError(f"{error}. It asks to wait {retry_after:,.0f} s") from None
                if failure_count >= MAX_FAILURE_COUNT or (error.is_outage and remaining_seconds <= 0):
                    self.status_message = ""
                    raise
                backoff = min(INITIAL_DELAY_SECONDS * 2 ** min(attempt_index, 10), MAX_DELAY_SECONDS)
                retry_time = now + backoff * random.uniform(0.75, 1)
                self._resume_time = max(self._resume_time, now + retry_after)
                if error.is_outage and (attempt_index or retry_after):  # one failure may be a stale connection
                    self.status_message = f"{error}. Retrying"
                    if now > self._warning_time + _WARNING_INTERVAL_SECONDS:
                        self._warning_time = now
                        _logger.warning("%s for up to %g s.", self.status_message, max_outage_seconds)
        self._success_time, self.status_message = time.monotonic(), ""
        return result
