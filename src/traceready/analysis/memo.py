"""A memo for queries whose answers may depend on one another in a cycle."""

from collections.abc import Callable

from traceready.analysis.values import UNKNOWN, Value

_MAX_DEPTH = 70


class Memo:
    """Caches values. A query that is in progress, or nested too deeply, reads as unknown.

    A value that was derived from such an unknown is dropped when that query finishes, so no
    cached value is less precise just because it was first needed in the middle of a cycle.
    """

    def __init__(self) -> None:
        self.settled: dict[object, Value] = {}
        self.depth = 0
        self._unsettled: dict[object, tuple[Value, int]] = {}
        """Each with the depth of the outermost open query that it rests on. Oldest first."""
        self._rests_on = _MAX_DEPTH

    def get(self, key: object, compute: Callable[[], Value]) -> Value:
        if (value := self.settled.get(key)) is not None:
            return value
        if key in self._unsettled:
            value, depth = self._unsettled[key]
            self._rests_on = min(self._rests_on, depth)
            return value
        if self.depth >= _MAX_DEPTH:
            # The queries just above had too little room, and may do better when asked again.
            self._rests_on = min(self._rests_on, _MAX_DEPTH // 2)
            return UNKNOWN
        depth, outer, count = self.depth, self._rests_on, len(self._unsettled)
        self._unsettled[key] = UNKNOWN, depth
        self.depth, self._rests_on = depth + 1, _MAX_DEPTH
        try:
            value = compute()
        finally:
            self.depth = depth
        if self._rests_on < depth:
            self._unsettled[key] = value, self._rests_on
            self._rests_on = min(outer, self._rests_on)
        else:
            while len(self._unsettled) > count:
                self._unsettled.popitem()
            self.settled[key], self._rests_on = value, outer
        return value
