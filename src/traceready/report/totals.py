"""Counts of findings: by rule, and in the line that ends a run."""

from collections import Counter
from collections.abc import Sequence

from traceready.batch import Result
from traceready.findings import Finding
from traceready.report.formats import print_json
from traceready.report.terminal import Printer


def print_statistics(findings: Sequence[Finding], output_format: str, out: Printer) -> None:
    totals = Counter(sorted(finding.rule for finding in findings))  # Ties go by name.
    fixes = Counter((finding.rule, finding.fix) for finding in findings)
    rows = [
        {
            "count": total,
            "safe": fixes[rule, "safe"],
            "unsafe": fixes[rule, "unsafe"],
            "manual": fixes[rule, None],
            "rule": rule,
        }
        for rule, total in totals.most_common()
    ]
    if output_format == "json":
        print_json(rows, out)
    elif rows:
        layout = "{:>6}  {:>6}  {:>6}  {:>6}  {}"
        out.line(out.styled(layout.format(*rows[0]), "bold"))
        for row in rows:
            out.line(layout.format(*row.values()))


def summary(results: Sequence[Result], verb: str | None = None, closing: str | None = None) -> str:
    """`verb` tells what became of the fixes, if any were sought: "Fixed" or "Would fix".

    `closing` takes the place of the count of what is left.
    """
    done = [result for result in results if not result.problem]
    left = [finding for result in results for finding, _ in result.findings]
    parts = [f"Checked {count(len(done), 'file')}."]
    if failed := len(results) - len(done):
        parts.append(f"Could not {'fix' if verb else 'check'} {count(failed, 'file')}.")
    if partly := sum(bool(result.unchecked) for result in results):
        parts.append(f"Passed over a part of {count(partly, 'file')}.")
    if changed := [result for result in done if result.new is not None]:
        fixed = sum(len(result.fixed) for result in changed)
        parts.append(f"{verb} {count(fixed, 'finding')} in {count(len(changed), 'file')}.")
    if closing is not None:
        return " ".join([*parts, closing]).rstrip()
    if left:
        kinds = Counter[str | None](finding.fix for finding in left)
        ways = {"safe": "with a safe fix", "unsafe": "with an unsafe fix", None: "to fix by hand"}
        shares = ", ".join(f"{kinds[kind]} {way}" for kind, way in ways.items() if kinds[kind])
        parts.append(f"{count(len(left), 'finding')}{' left' if changed else ''}: {shares}.")
    elif done and not failed and not partly:
        parts.append("Nothing left to report." if changed else "Nothing to report.")
    if hidden := sum(len(result.accepted) for result in results):
        parts.append(f"The baseline hid {count(hidden, 'finding')}.")
    return " ".join(parts)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
