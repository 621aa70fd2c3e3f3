"""The request loop of a worker process. It ends when the parent closes the standard input."""

import os
import pickle
import signal
import sys
from typing import BinaryIO

from samplerlab.generation.backends.llama_cpp.messages import LogitsHeader

_ERROR_TYPES = (ValueError, MemoryError)  # the parent raises these as they are


def serve_requests(requests: BinaryIO, replies: BinaryIO) -> None:
    from samplerlab.generation.backends.llama_cpp.worker.service import LlamaCppService

    def send_logits(row_indices: list[int], rows: memoryview) -> None:
        pickle.dump(LogitsHeader(row_indices), replies)
        replies.write(rows)

    service = LlamaCppService(send_logits)
    while True:
        try:
            method_name, arguments, needs_reply = pickle.load(requests)
        except EOFError:
            return
        try:
            reply = getattr(service, method_name)(*arguments)
        except _ERROR_TYPES as error:
            reply = error
        if needs_reply:
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # after Ctrl-C, the parent finishes a step and saves a checkpoint
    reply_file = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the library prints goes to the log
    serve_requests(sys.stdin.buffer, reply_file)
    os._exit(0)
