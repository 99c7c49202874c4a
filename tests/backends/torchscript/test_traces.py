"""What only a trace does: with a prepared model, and once it is saved."""

import pytest
import torch
from grading import load
from small_models import Options, model_of, options_call
from stock import reloaded

from traceready import prepare, verify
from traceready.runtime import adopt, capture_graph

pytestmark = pytest.mark.torchscript


def test_a_saved_trace_with_keywords_is_called_like_the_model():
    model = Options().eval()
    call = options_call(model, 2)
    loaded = adopt(reloaded(capture_graph(model, "trace", call).program), call)
    torch.testing.assert_close(call.apply(loaded), call.apply(model))


def test_a_loop_on_contents_is_guarded_in_a_trace_and_kept_in_a_script():
    model, x = model_of("while x.norm() > 1:\n    x = x / 2\nreturn x"), torch.ones(2, 3)
    ready = prepare(model, (x,))
    with pytest.raises(torch.jit.Error, match="valid only while"):
        torch.jit.trace(ready, x)(x * 100)
    torch.testing.assert_close(torch.jit.script(ready)(x * 100), model(x * 100))


@pytest.mark.parametrize(
    "body",
    [
        "import numpy\na, b = numpy.array(x.shape).tolist()\nreturn x * 2 if a > b else x",
        "n = x.shape[0] // 2\nreturn x * 2 if isinstance(n, int) and n > 3 else x",
        "return x * 2 if x.nbytes > 150 else x",
        "return x / x.stride(0)",
        "return x * {'8': 2}.get(str(x.shape[0]), 1)",
        "return x * {(8, 5): 2}.get(tuple(x.shape), 1)",
    ],
)
def test_a_size_that_leaves_a_trace_is_guarded(body):
    model, x = model_of(body), torch.randn(4, 8)
    graph = torch.jit.trace(prepare(model, (x,)), x)
    torch.testing.assert_close(graph(x), model(x))
    with pytest.raises(torch.jit.Error, match="valid only while"):
        graph(torch.randn(8, 5))


CACHES = """
import functools
import torch
from torch import nn

@functools.lru_cache
def ramp(n):
    return torch.arange(n)

class Model(nn.Module):
    ramps = {}

    def forward(self, x):
        n = x.shape[1]
        if n not in self.ramps:
            self.ramps[n] = torch.arange(n)
        return x + self.ramps[n] + ramp(x.shape[1])
"""


def test_a_size_stays_dynamic_as_the_key_of_a_cache():
    model, x, longer = load(CACHES).Model().eval(), torch.randn(2, 3), torch.randn(2, 9)
    graph = torch.jit.trace(prepare(model, (x,), ignore="lazy-cache"), x)
    torch.testing.assert_close(graph(longer), model(longer))


@pytest.mark.parametrize(
    "body",
    [
        "n = k = x.shape[1]\nk += 2\nreturn x * n + k",
        "print('%d rows, mean %.2f' % (len(x), x.mean().item()))\nreturn x * 2",
        "import logging\nlogging.getLogger().debug(\n    f'{x.shape[0]} rows'\n)\nreturn x * 2",
        "error = TypeError('%d rows' % x.size(0))\nif x.dim() != 2:\n    raise error\nreturn x * 2",
        "text = f'{x.shape[0]} rows'\nassert x.dim() == 2, text\nreturn x * 2",
    ],
)
def test_a_trace_needs_no_guard(body):
    model, x, other = model_of(body), torch.randn(4, 8), torch.randn(8, 5)
    graph = torch.jit.trace(prepare(model, (x,), targets="trace"), x)
    torch.testing.assert_close(graph(other), model(other))


@pytest.mark.parametrize(
    "use",
    [
        "assert x.dim() == 2, text\nreturn x * int(text)",
        "return x * int(locals()['text'])",
        "try:\n    raise ValueError(text)\nexcept ValueError as e:\n    return x * int(str(e))",
    ],
)
def test_a_text_that_reaches_the_result_is_guarded(use):
    model, x = model_of(f"text = '%d' % x.shape[0]\n{use}"), torch.randn(4, 8)
    graph = torch.jit.trace(prepare(model, (x,), targets="trace"), x)
    torch.testing.assert_close(graph(x), model(x))
    with pytest.raises(torch.jit.Error, match="valid only while"):
        graph(torch.randn(5, 8))


def test_the_padding_that_output_size_sets_is_guarded():
    model = model_of("return self.up(x[..., ::2], output_size=x.size())")
    model.up, x = torch.nn.ConvTranspose1d(3, 3, 3, 2, 1), torch.randn(2, 3, 16)
    graph = torch.jit.trace(prepare(model, (x,)), x)
    torch.testing.assert_close(graph(even := torch.randn(2, 3, 18)), model(even))
    with pytest.raises(torch.jit.Error, match="valid only while"):
        graph(torch.randn(2, 3, 17))


def test_a_traced_size_counts_as_an_int():
    body = "if not all(isinstance(n, int) for n in [x.size(0), *x.shape]):\n    return -x\nreturn x"
    x = torch.randn(2, 3)
    assert torch.jit.trace(prepare(model_of(body), (x,)), x)(x).equal(x)


@pytest.mark.parametrize("nothing", [None, []])
def test_a_trace_leaves_out_a_last_none(nothing):
    model, x = model_of(f"return x * 2, {nothing}"), torch.randn(2, 3)
    ready = prepare(model, (x,))
    with pytest.warns(UserWarning, match="cannot return None"):
        (y,) = torch.jit.trace(ready, x)(x)
    assert y.equal(x * 2) and ready(x)[1] == nothing
    assert verify(model, ready, (x,), targets="trace").ok


def test_a_size_that_must_be_an_int_stays_dynamic():
    body = "n = x.size(0)\nif not isinstance(n, int):\n    raise TypeError\n"
    body += "return x * 2"
    model, x, batch = model_of(body), torch.randn(2, 3), torch.randn(7, 3)
    traced = torch.jit.trace(prepare(model, (x,)), x)
    assert torch.equal(traced(batch), model(batch))
    assert not {"isinstance", "len"} & type(model).forward.__globals__.keys()
