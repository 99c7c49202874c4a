"""Keep the heap small while tensors as large as a weight come and go.

glibc does not reuse the hole of an aligned block for the next of that size, so a pass over a
model's weights would leave as many holes.
"""

import ctypes
import sys

_BYTES_PER_TRIM = 2**25

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_passed = 0


def note_temporary(size: int) -> None:
    """Count the bytes of a short-lived tensor, and now and then give the holes back."""
    global _passed
    _passed += size
    if _trim and _passed > _BYTES_PER_TRIM:
        _passed = 0
        _trim(0)
