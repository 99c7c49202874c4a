"""A traceback shows the user's file, so an error gets a note with the fixed line that ran."""

import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch import nn

from traceready.preparation.revision import Revision

_MOST_LINES = 12


def is_read_for_a_call() -> bool:
    """Whether a module is being called. A tool that inspects `forward` must get the real one."""
    return sys._getframe(2).f_globals is vars(nn.modules.module)


def noting_lines(forward: Callable[..., Any], revisions: Mapping[str, Revision]) -> Any:
    """`forward`, with those notes on whatever it raises."""

    def prepared_call(*args: Any, **kwargs: Any) -> Any:
        try:
            return forward(*args, **kwargs)
        except Exception as error:
            for note in _notes(error, revisions):
                if note not in getattr(error, "__notes__", ()):
                    error.add_note(note)
            raise

    return prepared_call


def _notes(error: Exception, revisions: Mapping[str, Revision]) -> Iterator[str]:
    entry = error.__traceback__
    while entry := entry and entry.tb_next:
        code, line = entry.tb_frame.f_code, entry.tb_lineno
        column = next(islice(code.co_positions(), entry.tb_lasti // 2, None))[2]
        if column is None and (revision := revisions.get(code.co_filename)):  # As in fixed code.
            pairs = zip(revision.code.splitlines(), revision.origins, strict=False)
            ran = [text for text, origin in pairs if origin == line and text.strip()]
            written = revision.file.text.splitlines()[line - 1 : line]
            if ran and [*map(str.strip, ran)] != [*map(str.strip, written)]:
                shown = textwrap.indent(textwrap.dedent("\n".join(ran[:_MOST_LINES])), "    ")
                yield f"In the prepared model, line {line} of {code.co_filename} ran as:\n{shown}"
