"""A prepared model's tables, state and results, under stock export and `torch.compile`."""

import pickle

import flows
import pytest
import torch
from grading import load
from torch.utils import _pytree as pytree

import traceready

AXES = ({1: torch.export.Dim.AUTO},)
TABLE = """\
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fill(6)

    def fill(self, rows):
        self.rows = rows
        angles = torch.outer(torch.arange(self.rows).float(), torch.linspace(0.1, 1, 4))
        self.register_buffer("cos", angles.cos(), persistent=False)

    def forward(self, x):
        length = x.shape[1]
        if length > self.rows:
            self.fill(length)
        return x * self.cos[:length]
"""
IN_A_PART = """\
import torch
from torch import nn


class Part(nn.Module):
    def __init__(self):
        super().__init__()
{made}

    def forward(self, x):
{body}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = Part()

    def forward(self, x):
        return self.part(x) + 1
"""
STATES = {
    "a counter": (["self.calls = 0"], ["self.calls += 1", "return x * self.calls"]),
    "a hidden state": (
        ["self.hidden = torch.zeros(4)"],
        ["self.hidden = self.hidden / 2 + x.mean((0, 1))", "return x + self.hidden"],
    ),
    "a spectral norm": (
        ["self.w = nn.Parameter(torch.randn(4, 4))", "self.register_buffer('u', torch.ones(4))"],
        [
            "with torch.no_grad():",
            "    v = nn.functional.normalize(self.w.T @ self.u, dim=0)",
            "    self.u = nn.functional.normalize(self.w @ v, dim=0)",
            "return x @ (self.w / (self.u @ self.w @ v))",
        ],
    ),
    "a scale that follows the largest value": (
        ["self.seen = 2.0", "self.register_buffer('scale', torch.ones(4))"],
        [
            "largest = x.max()",
            "if largest > self.seen:",
            "    self.register_buffer('scale', torch.ones(4) / largest)",
            "    self.seen = largest",
            "return x * self.scale",
        ],
    ),
}


def prepared(model, **options):
    return traceready.prepare(model, flows.inputs()[0], targets="export,compile", **options)


def exported(model):
    return torch.export.export(model, (torch.randn(2, 5, 4),), dynamic_shapes=AXES).module()


def lengths(*all_of_them):
    torch.manual_seed(0)
    return [(torch.randn(2, length, 4) * length,) for length in all_of_them]


@pytest.mark.parametrize("route", ["prepare", "fix"])
def test_a_table_that_grows_serves_any_length(route):
    model = prepared(flows.built(TABLE)) if route == "prepare" else flows.built(flows.fixed(TABLE))
    flows.assert_same(exported(model), flows.built(TABLE), lengths(3, 6, 20, 7, 2))
    assert model.rows == 6
    flows.assert_same(model, flows.built(TABLE), lengths(3, 20))
    assert model.rows == 20


def test_without_that_fix_a_longer_input_raises():
    graph = exported(prepared(flows.built(TABLE), ignore="shape-branch,lazy-cache"))
    flows.assert_same(graph, flows.built(TABLE), lengths(3))
    with pytest.raises(AssertionError, match="Guard failed"):
        graph(*lengths(20)[0])


@pytest.mark.parametrize("case", STATES)
def test_a_graph_carries_the_state_of_a_part(case):
    made, body = ("\n".join(" " * 8 + line for line in lines) for lines in STATES[case])
    source = IN_A_PART.format(made=made, body=body)
    graph = exported(prepared(flows.built(source)))
    flows.assert_same(graph, flows.built(source), lengths(3, 9, 2, 20, 4))


def test_a_dataclass_comes_back_as_itself():
    source = flows.source_of("return Scores(self.a(x), x.sum(1))")
    source += "\n\n@dataclass\nclass Scores:\n    each: torch.Tensor\n    total: torch.Tensor\n"
    model = load("from dataclasses import dataclass\n" + source).Model().eval()
    (x,) = lengths(7)[0]
    got, want = exported(prepared(model))(x), model(x)
    assert type(got) is type(want)
    torch.testing.assert_close(vars(got), vars(want))


def test_the_smaller_of_two_ratios_stays_free():
    body = "return x * min(8 / x.shape[0], 12 / x.shape[1])"
    model = flows.built(flows.source_of(body))
    flows.assert_same(flows.exported(prepared(model)).module(), model)


BRANCH = "if x.mean() > 1:\n    x = self.a(x)\n{}return self.b(x)"


def test_a_pickle_keeps_the_graph_forms():
    model = flows.built(flows.source_of(BRANCH.format("")))
    program = flows.exported(pickle.loads(pickle.dumps(prepared(model))))
    assert flows.operators_in(program) == {"cond"}
    flows.assert_same(program.module(), model)


def test_compile_takes_the_graph_form_for_one_graph():
    model = flows.built(flows.source_of(BRANCH.format("")))
    flows.assert_same(torch.compile(prepared(model), fullgraph=True, backend="eager"), model)


def test_compile_may_still_break_the_graph_in_an_arm():
    source = flows.source_of(BRANCH.format("    x = outside(x)\n"))
    model = flows.built(source + "\n\n@torch.compiler.disable\ndef outside(x):\n    return -x\n")
    flows.assert_same(torch.compile(prepared(model), backend="eager"), model)


@pytest.mark.parametrize("cast", ["to(x.device)", "to(dtype=x.dtype)", "float()"])
def test_a_cast_of_a_layer_that_changes_nothing(cast):
    model = flows.built(flows.source_of(f"return self.a.{cast}(x)"))
    flows.assert_same(flows.exported(prepared(model)).module(), model)


def test_a_cast_that_changes_a_layer_is_never_left_out():
    source = flows.source_of("return self.a.to(torch.float64).weight * x.sum()")
    model = flows.built(flows.fixed(source))
    with pytest.raises(RuntimeError, match="swap"):
        flows.exported(model)
    flows.assert_same(model, flows.built(source))
    flows.assert_same(flows.exported(model).module(), flows.built(source))


@pytest.mark.parametrize(
    ("test", "made", "result"),
    [
        ("n > self.kept.shape[0]", "torch.arange(n).float().cos()", "self.kept[x.argmax(-1) + 2]"),
        ("n > self.kept.shape[0]", "torch.linspace(0, 1, n)", "x + self.kept[:n, None]"),
        ("self.kept.shape != x.shape", "torch.tanh(x)", "x + self.kept"),
        ("self.kept.dim() == 1", "self.a(x[:1, :1])", "x + self.kept"),
    ],
)
def test_what_is_more_than_a_cache_stays_for_eager(test, made, result):
    body = ["n = x.shape[1]", f"if {test}:", f"    self.kept = {made}", f"return {result}"]
    layers = ["self.a = nn.Linear(4, 4)", "self.register_buffer('kept', torch.arange(8.0).cos())"]
    made, body = ("\n".join(" " * 8 + line for line in lines) for lines in (layers, body))
    source = IN_A_PART.format(made=made, body=body)
    flows.assert_same(flows.built(flows.fixed(source)), flows.built(source), lengths(3, 3, 12, 1))


def test_a_result_whose_class_is_registered_without_names_for_its_parts():
    class Results(dict):
        pass

    pytree.register_pytree_node(
        Results,
        lambda results: (list(results.values()), list(results)),
        lambda values, keys: Results(zip(keys, values, strict=True)),
        serialized_type_name="tests.Results",
    )

    class Model(torch.nn.Module):
        def forward(self, x):
            return Results(twice=2 * x)

    flows.assert_same(exported(prepared(Model().eval())), Model(), lengths(3, 9))
