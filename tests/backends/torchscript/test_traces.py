"""What only a trace does: with a prepared model, and once it is saved."""

import pytest
import torch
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


def test_a_guard_admits_the_sizes_at_which_the_trace_was_seen_to_be_right():
    body = "import numpy\nreturn x.mean() + int(numpy.ceil(numpy.array(x.shape[2:]) / 8).sum())"
    model, x = model_of(body), torch.randn(2, 3, 4, 4)
    graph, double = torch.jit.trace(prepare(model, (x,)), x), torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(graph(double), model(double))
    with pytest.raises(torch.jit.Error, match="valid only while"):
        graph(torch.randn(2, 3, 40, 40))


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


def test_a_rehearsal_takes_a_size_for_an_int_as_the_trace_does():
    body = "n = x.size(0)\nif not isinstance(n, int):\n    raise TypeError\n"
    body += "return x * 2"
    model, x, batch = model_of(body), torch.randn(2, 3), torch.randn(7, 3)
    traced = torch.jit.trace(prepare(model, (x,)), x)
    assert torch.equal(traced(batch), model(batch))
    assert not {"isinstance", "len"} & type(model).forward.__globals__.keys()
