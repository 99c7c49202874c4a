"""The errors that mean that traceready cannot do its job."""

import re
import sys

# On a CPU, torch, oneDNN, TorchScript and ONNX Runtime all raise a plain error with such words.
_OUT_OF_MEMORY = re.compile(
    r"(can't|cannot|failed to) allocate|not enough memory|out of memory|bad_alloc"
    r"|could not (create|execute) a primitive$",
    re.IGNORECASE | re.MULTILINE,
)


class TracereadyError(Exception):
    """Bad input or a missing dependency. The message names the cause and needs no traceback."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` says nothing of the model or the input, but only of this machine."""
    of_torch = getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
    is_typed = isinstance(error, (MemoryError, of_torch))
    return is_typed or bool(_OUT_OF_MEMORY.search(str(error)))


def lack_of_memory(error: BaseException | None) -> str | None:
    """One line on the lack of memory that `error` is or was raised from, or None if it is none."""
    seen = set()
    while error is not None and id(error) not in seen:
        if is_out_of_memory(error):
            lines = str(error).strip().splitlines()
            return next(filter(_OUT_OF_MEMORY.search, lines), lines[0] if lines else "").strip()
        seen.add(id(error))
        error = error.__cause__
    return None
