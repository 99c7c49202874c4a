"""`fix` as a libcst command: `python -m libcst.tool codemod -x traceready.codemod.FixCommand`."""

import argparse
from functools import cache
from pathlib import Path

import libcst
from libcst.codemod import CodemodCommand, CodemodContext, SkipFile

from traceready.batch import location
from traceready.batch.tasks import DraftProject, Task, perform
from traceready.errors import TracereadyError
from traceready.files.discovery import File
from traceready.report.terminal import printable
from traceready.settings import Configuration, Overrides


@cache
def _project() -> DraftProject:
    """The parses that the files of one process share, as libcst makes a command for each."""
    return DraftProject({})


class FixCommand(CodemodCommand):
    DESCRIPTION = "Rewrite PyTorch models so that they capture as graphs."

    @staticmethod
    def add_args(arg_parser: argparse.ArgumentParser) -> None:
        add = arg_parser.add_argument
        for flag in ("--target", "--select", "--ignore"):
            add(flag, help="as for `traceready fix`")
        add("--unsafe-fixes", action="store_true", help="as for `traceready fix`")

    def __init__(
        self,
        context: CodemodContext,
        target: str | None = None,
        select: str | None = None,
        ignore: str | None = None,
        unsafe_fixes: bool = False,
    ) -> None:
        super().__init__(context)
        self._configuration = Configuration(Overrides.read(target, select, ignore, unsafe_fixes))

    def transform_module_impl(self, tree: libcst.Module) -> libcst.Module:
        label = self.context.filename or "<stdin>"
        path = Path(label).resolve()
        if self._configuration.excludes(path):
            raise SkipFile("excluded in [tool.traceready]")
        file = File(label, path, self._configuration.selection(path))
        result = perform(Task(file, tree.bytes), _project(), fixing=True)
        if result.problem:
            raise TracereadyError(printable(result.problem))
        for finding, _ in result.findings:
            place = location(label, None, finding.line, finding.column)
            self.warn(printable(f"{place}: {finding.rule}: {finding.message}"))
        return tree if result.new is None else libcst.parse_module(result.new)
