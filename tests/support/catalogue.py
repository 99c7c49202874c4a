"""The pages of `rewrites/`, read as test cases."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch

FOLDER = Path(__file__).parents[2] / "rewrites"


@dataclass(frozen=True)
class Page:
    rule: str
    text: str

    def _code(self, heading):
        found = re.search(rf"^## {heading}\n.*?^```python\n(.*?)^```", self.text, re.M | re.S)
        return found and found[1]

    @property
    def before(self):
        return self._code("Before")

    @property
    def after(self):
        """None for a rule that only reports."""
        return self._code("After")

    @property
    def command(self):
        """The command that gives the fix shown."""
        found = re.search(r"^With `(traceready fix.*)`:$", self.text, re.M)
        return found[1] if found else ""

    @property
    def unsafe(self):
        return "--unsafe-fixes" in self.command

    @property
    def inputs(self):
        """Seeded arguments: the example, then one of another shape."""
        line = re.search(r"^Inputs: (.*)", self.text, re.M)[1]
        shapes = [tuple(map(int, shape.split("x"))) for shape in re.findall(r"`([\dx]+)`", line)]
        generator = torch.Generator().manual_seed(0)
        return [(torch.randn(shape, generator=generator),) for shape in shapes]

    def verdicts(self, row):
        """One row of the page's table, by check."""
        header, cells = (
            re.search(rf"^\| {first} \|(.*)\|$", self.text, re.M)[1].split("|")
            for first in ("Example", row)
        )
        return {check.strip(): cell.strip() for check, cell in zip(header, cells, strict=True)}


def pages():
    found = sorted(path for path in FOLDER.glob("*.md") if path.stem != "README")
    return [Page(path.stem, path.read_text(encoding="utf-8")) for path in found]
