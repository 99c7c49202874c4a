"""Rules on the source that import-linter cannot express."""

import ast
from pathlib import Path

import traceready
from traceready.targets import TARGETS

ROOT = Path(traceready.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")}


def places(is_match, skipped=()):
    return [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        if path.parts[0] not in skipped
        for node in ast.walk(tree)
        if is_match(node)
    ]


def test_nothing_above_a_backend_asks_which_target_it_has():
    def is_name(node):
        if isinstance(node, ast.Constant):
            return node.value in TARGETS
        return isinstance(node, ast.Name) and node.id.isupper() and node.id.lower() in TARGETS

    def compares_with_a_target(node):
        return isinstance(node, ast.Compare | ast.MatchValue) and any(map(is_name, ast.walk(node)))

    assert places(compares_with_a_target, skipped=["backends"]) == []


def test_each_broad_handler_raises_or_says_what_it_swallowed():
    def is_silent(node):
        if isinstance(node, ast.Call):
            return ast.unparse(node.func) == "suppress" and "Exception" in ast.unparse(node)
        if not isinstance(node, ast.ExceptHandler):
            return False
        is_broad = node.type is None or "Exception" in ast.unparse(node.type)
        text = ast.unparse(node)
        return is_broad and "swallowed(" not in text and ("raise" not in text or "continue" in text)

    assert places(is_silent) == []
