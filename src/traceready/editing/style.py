"""What new code has to suit, beyond the file that it goes into."""

from typing import NamedTuple

from traceready.causes import Cause


class Style(NamedTuple):
    python: tuple[int, int] | None
    """The oldest Python that the code has to run on; None if that is not known."""
    causes: Cause
    """What the chosen targets mind. A helper gets the parts for these."""
    shares_helpers: bool
    """Whether helpers may be imported from a module that the package shares."""
