"""`traceready rule`."""

import argparse
import sys
from pathlib import Path

from traceready.engine import rules_named
from traceready.errors import TracereadyError
from traceready.report.terminal import Printer
from traceready.rules import Rule, all_rules
from traceready.targets import TARGETS, minding

_PACKAGE = Path(__file__).resolve().parents[1]
_CATALOGUES = (_PACKAGE / "rewrites", _PACKAGE.parents[1] / "rewrites")  # A wheel; a checkout.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="all", metavar="NAME", help="a rule or a topic")


def run(options: argparse.Namespace) -> int:
    rules, out = all_rules(), Printer(sys.stdout)
    if options.name in rules:
        _print_page(options.name, out)
    else:
        _print_list([rules[name] for name in sorted(rules_named(options.name))], out)
    return 0


def _print_list(rules: list[Rule], out: Printer) -> None:
    room = max((len(rule.name) for rule in rules), default=0)
    for topic in sorted({rule.topic for rule in rules}):
        out.line(out.styled(topic, "bold"))
        for rule in (rule for rule in rules if rule.topic == topic):
            name = out.styled(rule.name.ljust(room), "cyan")
            targets = out.styled(f"[{', '.join(minding(rule.causes, TARGETS))}]", "dim")
            out.line(f"  {name}  {rule.summary} {targets}")


def _print_page(name: str, out: Printer) -> None:
    pages = (folder / f"{name}.md" for folder in _CATALOGUES)
    if not (page := next(filter(Path.is_file, pages), None)):
        raise TracereadyError(f"the page of {name} is missing: reinstall traceready")
    text = page.read_text("utf-8")
    if out.has_colour:
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(text))
    else:
        out.line(text.rstrip("\n"))
