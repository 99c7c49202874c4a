"""Change an attribute or an item for a while."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any


def overridden(target: object, **attributes: object) -> AbstractContextManager[None]:
    """Set attributes of one instance or module, or items of a dict, for a while."""
    return items_overridden(target if isinstance(target, dict) else vars(target), attributes)


@contextmanager
def items_overridden(state: dict[Any, Any], items: Mapping[Any, Any]) -> Iterator[None]:
    """Set items of a dict for a while."""
    before = {name: state[name] for name in items if name in state}
    try:
        state.update(items)
        yield
    finally:
        state.update(before)  # First, so that another thread never finds one missing.
        for name in items.keys() - before.keys():
            state.pop(name, None)


@contextmanager
def assigned(owner: object, name: str, value: object) -> Iterator[None]:
    """Set a property, or an attribute of a class, for a while."""
    before = getattr(owner, name)
    try:
        setattr(owner, name, value)
        yield
    finally:
        setattr(owner, name, before)
