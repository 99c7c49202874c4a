"""The steps of `fix --model` that run the user's code. Each is called in a fresh process."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from traceready.analysis.evidence import Evidence
from traceready.engine import Outcome, fix_text
from traceready.errors import TracereadyError
from traceready.files import storage
from traceready.files.discovery import File
from traceready.files.documents import document
from traceready.findings import Finding
from traceready.preparation.assumptions import with_assumptions
from traceready.preparation.candidates import Approval
from traceready.preparation.files import SourceFile
from traceready.preparation.preparing import best_candidate
from traceready.rules import all_rules
from traceready.runtime.locations import is_user_file
from traceready.source import SourceError
from traceready.verification import Options, Verifier, derive_inputs
from traceready.workflows import static_sizes
from traceready.workflows.models import ModelSetup, ModelSpec, load_model
from traceready.workflows.sources import import_drafts


class Draft(NamedTuple):
    """A file as it would be written."""

    text: str
    fixed: list[Finding]


class Version(NamedTuple):
    """One set of fixes, as the drafts of all the files."""

    name: str
    drafts: dict[Path, Draft]
    is_static: bool = False


def draft_versions(
    setup: ModelSetup,
    files: Mapping[Path, File],
    targets: Sequence[str],
    texts: Mapping[Path, str],
) -> Iterator[Any]:
    """Yield a step's name, then the text of each of `files` that the model runs, with the versions.

    The version with the most fixes comes first. `texts` stand in for what is on disk.
    """
    yield "running the model"
    import_drafts(texts)
    wanted = {rule.name for file in files.values() for rule in file.selection.rules()}
    chosen = best_candidate(*setup.load(), targets, all_rules().keys() - wanted, in_memory=False)
    ran = {
        Path(seen.path).resolve(): (seen, approval) for seen, approval in chosen.approvals.items()
    }
    if ran.keys().isdisjoint(files):
        places = ", ".join(map(str, list(ran)[:3])) or "torch alone"
        raise TracereadyError(f"the model runs none of the files to fix: its code is in {places}")
    old = {}
    versions = [Version("the fixes that the run confirms", {}), Version("the safe fixes", {})]
    for path in (path for path in files if path in ran):
        try:
            old[path] = texts.get(path) or document(storage.read(path), path.name).text
            for version in versions:
                observed = version is versions[0]
                version.drafts[path] = _draft(old[path], files[path], *ran[path], observed)
        except SourceError as error:
            raise TracereadyError(f"{files[path].label}: {error}") from None
    yield old, versions


def _draft(text: str, file: File, seen: SourceFile, approval: Approval, observed: bool) -> Draft:
    def fixed(evidence: Evidence | None) -> Outcome:
        selection = replace(file.selection, unsafe_fixes=observed)
        return fix_text(
            text, selection, path=file.path, label=file.label, evidence=evidence, approve=approval
        )

    outcome = fixed(seen.evidence if observed else None)
    applied = with_assumptions(outcome, seen, fixed) if observed else outcome.applied
    return Draft(outcome.rewrite.code, [fix.finding for fix in applied])


def record_shapes(setup: ModelSetup, texts: Mapping[Path, str]) -> Iterator[Any]:
    """Yield a step's name, then the shapes that the instrumented `texts` see at one input shape."""
    yield "recording sizes"
    import_drafts(texts)
    model, example = setup.load()
    probes = derive_inputs(model, example, dynamic="none")
    yield static_sizes.record_shapes(model, (probe.call for probe in probes.inputs))


def verifier_of(
    setup: ModelSetup, texts: Mapping[Path, str], targets: Sequence[str], static: bool
) -> Verifier:
    """Compare the model as it is on disk with the model that `texts` would make of it."""
    loaded = set(sys.modules)
    original, example = setup.load()
    candidate = None
    if texts:
        _forget(set(sys.modules) - loaded, [ModelSpec.parse(setup.model).source.file, *texts])
        import_drafts(texts)
        candidate = load_model(setup.model)
        _require_other_classes(original, candidate, texts)
        with suppress(RuntimeError):  # The verifier names the keys that differ.
            candidate.load_state_dict(original.state_dict())
    dynamic: Any = "none" if static else "auto"
    # The search for rules would read the files on disk, which have other lines.
    chosen = Options(targets=targets, dynamic=dynamic, placement=False, locate=not texts)
    return Verifier(original, candidate, example, chosen)


def _forget(names: set[str], files: Sequence[Path]) -> None:
    """Unload the packages that hold `files`, and the user's other code, which may import them."""
    homes = {name: vars(sys.modules[name]).get("__file__") for name in names}
    paths = {
        n: Path(f).resolve() for n, f in homes.items() if isinstance(f, str) and is_user_file(f)
    }
    tops = {
        name.partition(".")[0]
        for name, path in paths.items()
        if path in files or {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    }
    for name in names:
        if name.partition(".")[0] in tops:
            del sys.modules[name]


def _require_other_classes(
    original: nn.Module, candidate: nn.Module, texts: Mapping[Path, str]
) -> None:
    """A class that both models share was not imported again, and would be compared with itself."""
    old, new = (
        {c for m in side.modules() for c in type(m).__mro__} for side in (original, candidate)
    )
    for cls in old & new:
        code = getattr(vars(cls).get("forward"), "__code__", None)
        if code and Path(code.co_filename).resolve() in texts:
            raise TracereadyError(
                f"cannot verify the fixes of {code.co_filename}, as another package keeps "
                f"{cls.__name__} loaded: give --model a function that builds the model directly"
            )
