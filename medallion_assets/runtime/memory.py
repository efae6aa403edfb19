"""Keeping a model within `model_memory`."""

import contextlib
import os
import resource
import sys
import threading
from collections.abc import Iterator

from medallion_assets.contract.code import Code
from medallion_resources.errors import MedallionError

_LOOK_SECONDS = 0.05
# A result is counted as it comes, which stops a model sooner, and more gently.
_LEEWAY = 1.25


def out_of_memory(code: Code, memory: int) -> MedallionError:
    return MedallionError(
        f"{code.reference} needs more memory than the {memory / 10**9:g} GB that a model may use, so it was stopped. "
        "Look for a join that multiplies rows, or raise `model_memory` in medallion.yaml."
    )


@contextlib.contextmanager
def watched(code: Code, memory: int) -> Iterator[None]:
    """Polars cannot be stopped within a join or a sort, so the process ends. That costs only a rerun."""
    most, done = peak_bytes() + _LEEWAY * memory, threading.Event()

    def watch() -> None:
        while not done.wait(_LOOK_SECONDS):
            if peak_bytes() > most:
                print(f"\n{out_of_memory(code, memory)}", file=sys.__stderr__, flush=True)
                os._exit(1)

    threading.Thread(target=watch, name="model-memory", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def peak_bytes() -> int:
    """Of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
