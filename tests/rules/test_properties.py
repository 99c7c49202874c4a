"""Generated programs: a safe fix keeps values, types and errors, and a second changes nothing."""

import math

import numpy
import torch
from grading import load, made_worse, reference
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import traceready

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)

SIZES = ["h", "w", "x.shape[0]", "x.size(1)", "len(x)", "x.numel()", "self.step", "self.ratio"]
LITERALS = ["1", "2", "3", "7", "-2", "0.5", "0.7", "2.0"]
UNARY = ["int({})", "float({})", "round({})", "math.ceil({})", "math.floor({})", "math.sqrt({})"]
UNARY += ["int(np.ceil({}))", "int(np.floor({}))", "-({})"]
BINARY = ["({} / {})", "{} / {}", "{} * {}", "({} + {})", "({} - {})", "{} // {}", "({} % {})"]
BINARY += ["min({}, {})", "max({}, {})"]

numbers = st.recursive(
    st.sampled_from(SIZES + LITERALS),
    lambda inner: (
        st.builds(str.format, st.sampled_from(UNARY), inner)
        | st.builds(str.format, st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=6,
)
casts = st.builds(str.format, st.sampled_from(UNARY), numbers)

STEPS = [
    "x = x * ({n})",
    "x = x + torch.tensor({c})",
    "x = x * torch.tensor([{c}]) - self.shift",
    "x = x + torch.zeros(x.size(0), 1, 1)",
    "x = x + torch.arange(x.size(2))",
    "x = x + torch.randn(1)",
    "x = x.reshape(int(x.shape[0] * h / h), *x.shape[1:])",
    "x = x[:, : min(h, 2)]",
    "x = x.clone()\nx[:, :1] = {c}",
    "x = x * 1\nx.clamp_(min={c})",
    "x = nn.LeakyReLU(0.3)(x)",
    "x = x - x.data.mean()",
    "x = x + Variable(x)",
    "x = self.drop(x) * self.gain",
    "assert {n} > 1 and x.dim() == 3, 'too small'",
    "if {n} < 0:\n    raise ValueError('negative')",
    "pad = w % 2\nif pad > 0:\n    x = F.pad(x, (0, pad))",
    "total = torch.zeros(1)\ntotal += x.sum()\nx = x + total",
    "x = x * torch.tensor([h, w]).sum()",
    "x = x * 1\nx[..., :2] *= x[..., 1:3].sigmoid()",
    "x = F.layer_norm(x, (int(x.shape[2]),))",
    "x = F.adaptive_avg_pool1d(x, int(w))",
    "assert h <= 64, f'too long: {{h}}'",
]
steps = st.builds(str.format, st.sampled_from(STEPS), n=casts, c=st.sampled_from(LITERALS))

TEMPLATE = """\
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable


class Model(nn.Module):
    def __init__(self, ratio=2):
        super().__init__()
        self.step, self.ratio = 3, ratio
        self.gain = nn.Parameter(torch.ones(1))
        self.shift = torch.ones(1)
        self.drop = nn.Dropout()

    def forward(self, x):
        _, h, w = x.shape
"""


def outcome(module, shape, ratio):
    torch.manual_seed(0)
    model, x = module.Model(ratio), torch.randn(shape, requires_grad=True)
    try:
        result = model(x)
    except Exception as error:
        return "raises", isinstance(error, AssertionError)
    if not torch.is_tensor(result):
        return type(result), "nan" if math.isnan(result) else result
    result.sum().backward()
    tensors = (result, x.grad, model.gain.grad, torch.rand(1))
    exact = [
        None if t is None else (t.dtype, t.shape, t.detach().numpy().tobytes()) for t in tensors
    ]
    return exact, list(model.state_dict())


def program(body):
    return TEMPLATE + "".join(f"        {line}\n" for line in body.splitlines())


def assert_kept(body):
    source = program(body)
    code = traceready.rewrite(source, targets="all").code
    assert traceready.rewrite(code, targets="all").code == code
    before, after = load(source), load(code)
    with numpy.errstate(all="ignore"):
        for shape in [(1, 1, 1), (2, 7, 49), (3, 10, 5), (6, 4, 4), (0, 3, 2)]:
            for ratio in (2, -3, 0.3):
                assert outcome(after, shape, ratio) == outcome(before, shape, ratio), code


@settings(seeded, max_examples=150)
@given(casts)
def test_a_size_expression_keeps_its_value_and_type(expression):
    assert_kept(f"return {expression}")


@settings(seeded, max_examples=80)
@given(st.lists(steps, min_size=1, max_size=4))
def test_a_module_keeps_outputs_gradients_random_stream_and_keys(lines):
    assert_kept("\n".join([*lines, "return x"]))


@settings(seeded, max_examples=25)
@given(st.lists(steps, min_size=1, max_size=3))
def test_a_module_gets_no_worse_for_any_other_exporter(lines):
    source = program("\n".join([*lines, "return x"]))
    code = traceready.rewrite(source, targets="all").code
    assume(code != source and "randn" not in source)
    before, generator = load(source).Model, torch.Generator().manual_seed(0)
    inputs = [(torch.randn(shape, generator=generator),) for shape in [(2, 6, 4), (3, 9, 8)]]
    try:
        original = reference(before, inputs)
    except (ArithmeticError, AssertionError, RuntimeError, TypeError, ValueError):
        assume(False)
    assert made_worse(original, before, load(code).Model) == {}, code
