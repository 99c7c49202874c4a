"""Reads the methods of `torch.Tensor` from the installed torch.

Run this file to add those of a new release to `analysis/tensor_methods.py`.
"""

import ast
import textwrap
from collections import defaultdict
from pathlib import Path

import torch

from traceready.analysis import tensor_methods

GROUPS = ("GIVE_A_TENSOR", "GIVE_A_TUPLE", "GIVE_EITHER", "GIVE_SOMETHING_ELSE")


def _declared_results():
    """The return annotations in torch's stub file, by method."""
    tree = ast.parse(Path(torch.__file__).with_name("_C").joinpath("__init__.pyi").read_text())
    base = next(node for node in tree.body if getattr(node, "name", "") == "TensorBase")
    found = defaultdict(set)
    for node in base.body:
        if isinstance(node, ast.FunctionDef) and node.returns:
            found[node.name].add(ast.unparse(node.returns))
    return found


def _results_in_schemas(name):
    packet = getattr(torch.ops.aten, name, None)
    for overload in packet.overloads() if packet else ():
        schema = getattr(packet, overload)._schema
        if schema.arguments and str(schema.arguments[0].type) == "Tensor" and schema.returns:
            yield "tuple" if schema.returns[1:] else str(schema.returns[0].type)


def _group(results):
    tensors = {result for result in results if result in ("Tensor", "Self")}
    several = {r for r in results if r.startswith(("tuple", "torch.return_types", "List[Tensor"))}
    several -= {"tuple[_int, ...]"}
    if not results or tensors | several != results:
        return GROUPS[3]
    return GROUPS[2] if tensors and several else GROUPS[0] if tensors else GROUPS[1]


def methods_by_result():
    declared, found = _declared_results(), {group: set() for group in GROUPS}
    for name in dir(torch.Tensor):
        if not name.startswith("_") and callable(getattr(torch.Tensor, name)):
            found[_group(declared[name] or set(_results_in_schemas(name)))].add(name)
    return found


def known():
    return {group: getattr(tensor_methods, group) for group in GROUPS}


if __name__ == "__main__":
    text, old = f'"""{tensor_methods.__doc__}"""\n', set().union(*known().values())
    for group, names in methods_by_result().items():
        words = textwrap.fill(" ".join(sorted(known()[group] | (names - old))), 96)
        body = textwrap.indent(f'"""\n{words}\n""".split()', "    ")
        text += f"\n{group} = frozenset(\n{body}\n)\n"
    Path(tensor_methods.__file__).write_text(text)
