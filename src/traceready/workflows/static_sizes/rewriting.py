"""The two edits of a file: calls that record shapes, and then those shapes as numbers."""

import ast
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from traceready.analysis.facts import Analysis, Facts
from traceready.analysis.project import Project
from traceready.editing.edits import Code, Edit, Insert, Quoted, Replace, fix
from traceready.editing.splicing import Editor
from traceready.engine import Selection
from traceready.source import normalised, with_line_ends
from traceready.workflows.static_sizes import recording
from traceready.workflows.static_sizes.reads import Shape, Site, sites_in


def instrumented(text: str, path: Path) -> str:
    """The source with a call of `recording.note` wherever an assert could go."""

    def edits(number: int, site: Site, facts: Facts) -> Iterator[Edit]:
        call = Code(
            "__import__(home, fromlist=['note']).note(file, number, lambda: tensor)",
            home=Quoted(recording.__name__),
            file=Quoted(str(path)),
            number=number,
            tensor=site.tensor,
        )
        yield Insert(site.statement, [call])

    return _edited(text, path, edits)[0]


def with_static_sizes(text: str, path: Path, shapes: Mapping[int, Shape]) -> tuple[str, int]:
    """The source with numbers for the reads that `shapes` settles, and how many those were."""

    def edits(number: int, site: Site, facts: Facts) -> Iterator[Edit]:
        shape = shapes.get(number)
        reads = [read for read in site.reads if shape is not None and read.axes(shape) is not None]
        if shape is None or not reads:
            return
        fixed = {axis for read in reads for axis in read.axes(shape) or ()}
        sizes = [size or 0 if axis in fixed else -1 for axis, size in enumerate(shape)]
        yield Insert(site.statement, [_guard(site, sizes, facts)])
        for read in reads:
            yield Replace(read.node, _literal(read.value(shape)))

    return _edited(text, path, edits)


def _guard(site: Site, sizes: list[int], facts: Facts) -> Code:
    shape = ", ".join("any" if size < 0 else str(size) for size in sizes)
    message = f"{facts.function.key}: {ast.unparse(site.tensor)} is fixed at ({shape})"
    template = "_assert_shape(tensor, [sizes], message)"
    return Code(template, tensor=site.tensor, sizes=sizes, message=Quoted(message))


def _literal(value: int | list[int]) -> Code:
    if isinstance(value, int):
        return Code("size", size=value)
    return Code("(sizes,)" if value else "()", sizes=value)


def _edited(
    text: str, path: Path, edits: Callable[[int, Site, Facts], Iterator[Edit]]
) -> tuple[str, int]:
    """Number the sites in the order of the source, and edit each. Also counts the replacements."""
    project = Project()
    analysis = Analysis(project.parsed(normalised(text), path), project)
    editor, number, taken = Editor(analysis, Selection().style), 0, list[Edit]()
    for function in analysis.module.functions:
        facts = Facts(analysis, function)
        compiled = function.decorators & {"script", "script_method", "script_if_tracing"}
        if compiled or function.is_helper:
            continue
        for site in sites_in(facts):
            number += 1
            if (found := list(edits(number, site, facts))) and editor.add(fix(*found), function):
                taken += found
    if not taken:
        return text, 0
    module, origins = editor.result(tidy_imports=False)
    count = sum(isinstance(edit, Replace) for edit in taken)
    return with_line_ends(module.source.text, text, origins), count
