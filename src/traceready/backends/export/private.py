"""The private parts of export: its record of symbolic sizes, called a ShapeEnv."""

import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from traceback import FrameSummary
from typing import Any, TypeAlias
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from traceready.runtime import Location, Locator, overridden
from traceready.runtime.locations import in_text, is_user_file

ShapeEnv: TypeAlias = Any

_HERE = str(Path(__file__).parent)

ASSERT_SIZES = torch.ops.aten._assert_scalar.default
ASSERT_CONTENTS = (torch.ops.aten._assert_async.msg, torch.ops.aten._assert_async.default)


def shape_env_of(values: Iterable[Any]) -> ShapeEnv | None:
    """The record behind the symbolic sizes of these tensors and numbers, if they have any."""
    sizes: Iterable[Any] = (
        size for value in values for size in (value.shape if torch.is_tensor(value) else [value])
    )
    return next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)


def tracing_of(values: Iterable[Any]) -> tuple[ShapeEnv, Any] | None:
    """That record, and the mode that makes their fake tensors."""
    for value in values:
        if (env := shape_env_of([value])) and (fakes := getattr(value, "fake_mode", None)):
            return env, fakes
    return None


def expressions(size: Any) -> tuple[Any, Any]:
    """A symbolic value as it was made, and after all that has since been learnt of it."""
    return size.node._expr, size.node.expr


def guards(env: ShapeEnv) -> Iterator[tuple[Any, Location | None, bool]]:
    """Each assumption, with the user's line and whether that line asked for it by itself."""
    for guard in env.guards:
        frame = guard.sloc.framework_loc
        if is_user_file(getattr(frame, "filename", "<string>")):
            yield guard.expr, Location(frame.filename, frame.lineno), True
        else:
            yield guard.expr, in_text(guard.sloc.maybe_user_loc or ""), False


def guards_located(env: ShapeEnv) -> AbstractContextManager[None]:
    """Have each new guard keep the user's line. By itself it keeps only torch's innermost."""
    summarise, locator = env._get_stack_summary, Locator()

    def summary(is_debug: bool = False, framework_loc: Any = None) -> Any:
        place, text = summarise(is_debug, framework_loc or _asker())
        if line := locator.here()[0]:
            place = replace(place, maybe_user_loc=f'File "{line.path}", line {line.line}')
        return place, text

    return overridden(env, _get_stack_summary=summary)


@contextmanager
def unguarded_tests(
    env: ShapeEnv, observe: Callable[[Any, bool, Location], None]
) -> Iterator[None]:
    """Call `observe` for each test in the user's code that export answers without a new guard."""
    evaluate = env.evaluate_sym_node

    def observed(node: Any, *args: Any, **kwargs: Any) -> Any:
        count, outcome = len(env.guards), evaluate(node, *args, **kwargs)
        if (
            node.is_bool()
            and len(env.guards) == count
            and is_user_file((frame := _asker()).filename)
        ):
            observe(torch.SymBool(node), bool(outcome), Location(frame.filename, frame.lineno))
        return outcome

    with overridden(env, evaluate_sym_node=observed):
        yield


def _asker() -> Any:
    """The innermost frame outside this package and torch's arithmetic on symbols."""
    from torch.fx.experimental.symbolic_shapes import uninteresting_files

    frame, passed = sys._getframe(1), uninteresting_files()
    while frame.f_back and ((path := frame.f_code.co_filename) in passed or path.startswith(_HERE)):
        frame = frame.f_back
    code = frame.f_code
    return FrameSummary(code.co_filename, frame.f_lineno, code.co_name, lookup_line=False)


def is_registered(kind: type) -> bool:
    """Whether torch's trees take the instances of a class apart."""
    return kind in pytree.SUPPORTED_NODES


def register(
    kind: type,
    name: str,
    split: Callable[[Any], tuple[dict[str, Any], Any]],
    join: Callable[[Any, Any], Any],
    as_text: Callable[[Any], str],
    from_text: Callable[[str], Any],
) -> None:
    """Have them do that. `split` gives the attributes and the rest, which a file holds as text."""

    def with_keys(value: Any) -> tuple[list[tuple[Any, Any]], Any]:
        named, rest = split(value)
        return [(pytree.GetAttrKey(key), part) for key, part in named.items()], rest

    def without_keys(value: Any) -> tuple[list[Any], Any]:
        named, rest = split(value)
        return list(named.values()), rest

    pytree.register_pytree_node(
        kind,
        without_keys,
        join,
        serialized_type_name=name,
        to_dumpable_context=as_text,
        from_dumpable_context=from_text,
        flatten_with_keys_fn=with_keys,
    )


def marked_int(value: int) -> Any:
    """An int that can be a key of a `ShapesCollection`."""
    return torch.export.dynamic_shapes._IntWrapper(value)


def mend_keyword_guards(program: Any, arguments: Container[str]) -> None:
    """A guard on what `**kwargs` took says `kwargs['x']`, which the program's module lacks."""
    from torch.export.exported_program import _convert_guards_to_code, _get_shape_env

    kinds: Any = torch._dynamo.source

    def mended(source: Any) -> Any:
        if not isinstance(source, kinds.ChainedSource):
            return source
        if isinstance(source.base, kinds.LocalSource) and source.base.local_name not in arguments:
            key = getattr(source, "index", None)
            return kinds.LocalSource(key) if isinstance(key, str) else source
        return replace(source, base=mended(source.base))

    if env := _get_shape_env(program.graph_module):
        for sources in env.var_to_sources.values():
            sources[:] = map(mended, sources)
        program._guards_code = _convert_guards_to_code(program.graph_module)


@contextmanager
def contents_assumed(observe: Callable[[str], None]) -> Iterator[None]:
    """As in a draft export, the example answers each test on contents. `observe` gets each."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def assumed(env: Any, test: Any, outcome: Any) -> None:
        is_number = not test.is_Boolean and not test.is_Relational
        observe(f"Python needs a {'number' if is_number else 'decision'} from a tensor's contents")

    with (
        torch._functorch.config.patch(fake_tensor_propagate_real_tensors=True),
        mock.patch.object(ShapeEnv, "_log_real_tensor_propagation", assumed),
    ):
        yield
