"""A prepared model as plain data, and back. `stored.restore` is all of ours that a pickle names.

A pickle has three kinds of part. Each fixed `module` refers to the `code` of the fixes, and the
whole model also to its `preparation`.
"""

import copyreg
from dataclasses import asdict, fields, replace
from pathlib import PureWindowsPath
from typing import Any

import torch

from traceready import stored
from traceready.engine import Applied
from traceready.findings import Finding
from traceready.preparation.example import Example
from traceready.preparation.excerpts import excerpts
from traceready.preparation.files import SourceFile, loaded_modules
from traceready.preparation.patches import Patches, Replacements
from traceready.preparation.prepared import Preparation
from traceready.preparation.report import Changes, FileChange, Note
from traceready.preparation.revision import Revision
from traceready.preparation.shadows import Shadows
from traceready.runtime import Call
from traceready.targets import TARGETS
from traceready.verification.values import fresh_like

_SAMPLE_SIZE = 4
_NOTES = ("left", "dropped", "guards", "patched")


def _reduce_code(shadows: Shadows) -> tuple[Any, ...]:
    patches = shadows.patches
    files = [
        (path, *excerpts(revision, patches.twinned(revision)), revision.origins)
        for path, revision in patches.revisions.items()
    ]
    files = [file if file[1] else (*file[:3], []) for file in files]
    return stored.restore, (stored.VERSION, "code", files, dict(patches.replacements))


def code(files: list[Any], replacements: Replacements | None = None) -> Shadows:
    """Each file has its path, its original and its fixed text, and `Revision.origins`."""
    revisions = (Revision(SourceFile(_here(path), old), *rest) for path, old, *rest in files)
    return Shadows(Patches(revisions, replacements))


def _here(path: str) -> str:
    """The path of the same module in this process, which may run on another machine."""
    modules, parts = loaded_modules(), PureWindowsPath(path).parts  # It takes both separators.
    depths = {
        home: depth
        for home, module in modules.items()
        if (depth := module.__name__.count(".") + 1 + (parts[-1] == "__init__.py"))
        if home.endswith(parts[-1]) and PureWindowsPath(home).parts[-depth:] == parts[-depth:]
    }
    return path if path in modules else max(depths, key=depths.__getitem__, default=path)


def _reduce_preparation(whole: Preparation) -> tuple[Any, ...]:
    call, generator = whole.example.call, torch.Generator().manual_seed(0)
    tensors = {name: tensor for name, tensor in call.tensors.items() if not _is_sizes(tensor)}
    small = {
        name: fresh_like(tensor, [min(size, _SAMPLE_SIZE) for size in tensor.shape], 1, generator)
        for name, tensor in tensors.items()
    }
    call = call.with_leaves(small)
    plain = {"args": call.args, "kwargs": call.kwargs, "positions": call.positions}
    example = vars(whole.example) | {"call": plain}
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    settings = dict.fromkeys([*whole.adapters, *sorted(whole.ignored)], False)
    data = whole.cls, whole.shadows, example, shapes, _plain_report(whole.changes), settings
    return stored.restore, (stored.VERSION, "preparation", *data)


def _is_sizes(tensor: torch.Tensor) -> bool:
    """Whether it may hold lengths or sizes, which no other values can stand in for."""
    is_narrow = tensor.dim() < 2 or tensor.shape[-1] <= _SAMPLE_SIZE
    return is_narrow and not (tensor.is_floating_point() or tensor.is_complex())


def _plain_report(changes: Changes) -> dict[str, Any]:
    """The report without the text of its files, which `code` has."""
    applied = [[(asdict(one), key) for one, key in file.applied] for file in changes.files]
    notes = {name: list(map(tuple, getattr(changes, name, ()))) for name in _NOTES}
    return vars(changes) | notes | {"files": applied}


def preparation(
    cls: type,
    shadows: Shadows,
    example: dict[str, Any],
    shapes: dict[str, tuple[int, ...]],
    report: dict[str, Any],
    settings: dict[str, bool],
) -> Preparation:
    """The tensors of `example` that `shapes` names are samples, which give the kind of values.

    The keys of `settings` are the targets and the ignored rules. Its values are not used.
    """
    call, generator = Call(**example["call"]), torch.Generator().manual_seed(0)
    samples = call.tensors
    call = call.with_leaves({n: fresh_like(samples[n], s, 1, generator) for n, s in shapes.items()})
    notes: dict[str, Any] = {name: [Note(*n) for n in report.get(name, ())] for name in _NOTES}
    changes = replace(Changes(**report | notes), files=[])
    for one, fixes in zip(shadows.patches.revisions.values(), report["files"], strict=True):
        applied = [Applied(Finding(**finding), key) for finding, key in fixes]
        changes.files.append(FileChange(one.file.path, one.file.text, one.code, applied))
    known = {one.name: example[one.name] for one in fields(Example) if one.name in example}
    whole = Preparation(cls, shadows, replace(Example(**known), call=call), changes)
    return whole.adapt_to(settings, settings.keys() - TARGETS.keys())


def module(cls: type, shadows: Shadows, whole: Preparation | None) -> Any:
    """An empty instance, which pickle then gives its state. `copy.deepcopy` also comes here."""
    shadow: Any = whole.model_class if whole else shadows.for_instance(cls)
    return shadow.__new__(shadow)


def first_format(shared: Any) -> Any:
    """`module` for a pickle without a version, whose objects arrive as `stored.Record`."""
    cls, old, entry = shared.fields[0].fields
    if not hasattr(old, "shadows"):  # All the modules of a model refer to these same records.
        revisions = (revision.fields for revision in old.fields[0].fields[0])
        old.shadows = code([(*file.fields[:2], *rest) for file, *rest in revisions])
    if entry and not hasattr(entry, "preparation"):
        example, report = entry.context.example, _plain_report(entry.context.changes)
        settings = dict.fromkeys([*entry.targets, "export"], False)
        plain = vars(example) | {"call": vars(example.call)}
        entry.preparation = preparation(cls, old.shadows, plain, {}, report, settings)
    return module(cls, old.shadows, entry and entry.preparation)


copyreg.pickle(Shadows, _reduce_code)
copyreg.pickle(Preparation, _reduce_preparation)
