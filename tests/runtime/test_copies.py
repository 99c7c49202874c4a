"""A copy does what the model does, and no call leaves anything behind in the model."""

import itertools
import os
import pickle
import random
import weakref

import numpy
import pytest
import torch
from grading import ANY_TRACER, load, present
from torch import nn

from traceready import TracereadyError, capture, changes, prepare, verify
from traceready.runtime import Call, copy_model
from traceready.runtime.private import OperatorHook, operator_name
from traceready.verification.fidelity import require_true_copies

X, OTHER = torch.randn(2, 4), torch.randn(2, 4)

HOOKED = """
import functools, types, weakref
import torch
from torch import nn

table, items, record = {{}}, [], types.SimpleNamespace()


class Store:
    shared = {{}}

    def keep(self, module, args, output):
        self.last = output


class Slotted:
    __slots__ = ("last",)


store, slotted = Store(), Slotted()


def put(where, module, args, output):
    where["last"] = output


def to_table(module, args, output):
    table["last"] = output


def to_model(module, args, output):
    model.last = output


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
        own, ref = {{}}, weakref.ref(self)
        self.held = {held}
        self.body[0].register_forward_hook({hook})

    def forward(self, x):
        return self.body(x) + {read}


model = Net().eval()
"""
LAST = 'self.held["last"]'
HOOKS = {
    "global": ("table", "to_table", LAST),
    "helper": ("table", "lambda *a: to_table(*a)", LAST),
    "global in forward": ("table", "to_table", f'{LAST} * table["last"]'),
    "global list": ("items", "lambda m, a, out: items.append(out)", "self.held[-1]"),
    "global object": ("record", "lambda m, a, out: setattr(record, 'v', out)", "self.held.v"),
    "slots": ("slotted", "lambda m, a, out: setattr(slotted, 'last', out)", "self.held.last"),
    "class variable": ("Store.shared", "lambda *a: put(Store.shared, *a)", LAST),
    "closure": ("own", "lambda *a: put(own, *a)", LAST),
    "nested": ("[{'in': own}]", "lambda *a: put(own, *a)", 'self.held[0]["in"]["last"]'),
    "default": ("own", "lambda m, a, out, to=own: to.update(last=out)", LAST),
    "partial": ("own", "functools.partial(put, own)", LAST),
    "builtin method": ("own", "lambda m, a, out, f=own.update: f(last=out)", LAST),
    "bound method": ("store", "store.keep", "self.held.last"),
    "bound, named in forward": ("store", "store.keep", "store.last"),
    "weak reference": ("own", "lambda *a: put(ref().held, *a)", LAST),
    "the model as a global": ("None", "to_model", "self.last"),
}


def hooked(name):
    held, hook, read = HOOKS[name]
    return load(HOOKED.format(held=held, hook=hook, read=read))


def contents(file):
    """The identity of all that the hooks may have stored."""
    places = [file.table, file.Store.shared, vars(file.record), vars(file.store), vars(file.model)]
    places += [file.model.held] if isinstance(file.model.held, dict) else []
    found = [value for place in places for value in place.values()]
    return [*found, *file.items, getattr(file.slotted, "last", None)]


def assert_same(before, after):
    assert list(map(id, before)) == list(map(id, after))


@pytest.mark.parametrize("was_called", [False, True])
@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_fills_what_the_copy_reads(name, was_called):
    file = hooked(name)
    if was_called:
        file.model(X)
    before = contents(file)
    ready = prepare(file.model, (X,), targets=present("fx", "trace"))
    assert_same(before, contents(file))
    for twin in (ready, copy_model(file.model), copy_model(copy_model(file.model))):
        x = torch.randn(2, 4)
        torch.testing.assert_close(twin(x), file.model(x))


@pytest.mark.parametrize("name", ["global", "global list", "closure", "the model as a global"])
def test_capture_and_verify_leave_nothing(name):
    file = hooked(name)
    file.model(X)
    before = contents(file)
    program = capture(file.model, (X,), "export", dynamic="none")
    assert verify(file.model, (X,), targets=present("fx", "trace"))["fx"]
    assert_same(before, contents(file))
    torch.testing.assert_close(program.module()(OTHER), file.model(OTHER))


def test_no_tracer_leaves_its_values_in_state_that_stays_shared():
    file = hooked("global in forward")
    file.model(X)
    verify(file.model, (X,), targets=["fx", "export"], placement=False, locate=False)
    assert type(file.table["last"]) is torch.Tensor


def test_a_prepared_model_still_reports_to_its_owner():
    class Owner:
        def __init__(self):
            self.network = nn.Sequential(nn.Linear(4, 4))
            self.network[0].register_forward_hook(lambda m, a, out: setattr(self, "last", out))

    owner = Owner()
    ready = prepare(owner.network, (X,), check=())
    assert not hasattr(owner, "last")
    assert ready(OTHER) is owner.last


def test_a_shared_global_keeps_its_class_and_the_result_pickles():
    file = load("""
from torch import nn

class Halver:
    def __init__(self):
        self.parts = 2

    def halve(self, x):
        return x.reshape(int(x.shape[0] * 2), -1)

halver = Halver()

def scaled(x):
    return x * halver.parts

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.halver, self.last = halver, scaled

    def forward(self, x):
        return self.last(self.halver.halve(x))
""")
    ready = prepare(file.Net(), (X,), check=())
    assert type(file.halver) is file.Halver
    assert torch.equal(pickle.loads(pickle.dumps(ready))(X), X.reshape(4, 2) * 2)


class Scaled(nn.Parameter):
    def __new__(cls, data, *, scale):
        self = super().__new__(cls, data)
        self.scale = scale
        return self


class Tagged(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(4, 4) for _ in range(3))
        self.b.weight, self.c.weight.data = self.a.weight, self.a.weight.data
        self.a.weight.fast, self.a.weight.owner = self.a.weight * 3, self.a
        self.gain = Scaled(torch.ones(4), scale=5.0)
        self.register_buffer("shift", torch.ones(4))
        self.shift.twice = self.gain * 2

    def forward(self, x):
        gain = self.gain * self.gain.scale if isinstance(self.gain, Scaled) else 0
        return self.c(self.b(x @ self.a.weight.fast)) * gain + self.shift.twice


@pytest.mark.parametrize("share", [False, True])
def test_weights_keep_their_attributes_classes_and_ties(share):
    model = Tagged()
    twin = copy_model(model, share_weights=share)
    assert torch.equal(twin(X), model(X))
    assert twin.b.weight is twin.a.weight and twin.a.weight.owner is twin.a
    assert twin.c.weight.data_ptr() == twin.a.weight.data_ptr()
    assert (twin.a.weight.data_ptr() == model.a.weight.data_ptr()) == share
    assert torch.equal(prepare(model, (X,), check=())(OTHER), model(OTHER))


def test_weights_that_were_made_in_inference_mode():
    with torch.inference_mode():
        model = nn.Linear(4, 4).eval()
    assert verify(model, (X,), targets="fx").ok


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda v: self.fc(v).sin(), torch.cos, (x,))
        start = torch.tensor(0), y
        return torch.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * 2), start)[1]


def test_higher_order_operators_in_a_large_model(monkeypatch):
    monkeypatch.setattr("traceready.preparation.example.LARGE", 0)
    monkeypatch.setattr("traceready.runtime.lending.LARGE", 0)
    monkeypatch.setattr("traceready.runtime.preserving._BUDGET", 0)
    model, seen = Branching().eval(), []
    ready = prepare(model, (X,))
    with torch.no_grad():
        for x in (X, -X):
            assert torch.equal(ready(x), model(x))
        with OperatorHook(lambda operator, *_: seen.append(operator_name(operator))):
            model(X.abs())
    assert "sin" in seen and seen.count("mul") == 3


class Restless(nn.Module):
    calls = 0

    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.count, self.log, self.ticks = 0, {"rows": []}, itertools.count()
        self.plain, self.array = torch.zeros(4), numpy.zeros(1)
        self.generators = torch.Generator(), random.Random(0), numpy.random.default_rng(0)

    def forward(self, x):
        self.count += 1
        type(self).calls += 1
        self.log["rows"].append(x)
        self.cache = self.plain.add_(1)
        self.array += 1
        self.fc.weight.data.mul_(2)
        self.fc.bias.data = self.fc.bias.data + 1
        first, second, third = self.generators
        noise = torch.rand(1, generator=first) + second.random() + third.random() + torch.rand(1)
        steps = self.count + len(self.log["rows"]) + next(self.ticks) + float(self.array[0])
        return self.norm(self.fc(x)) + self.fc(x) + self.cache + noise + steps


@pytest.mark.parametrize("budget", [10**6, 12 * 4 - 16])
def test_running_the_model_itself_leaves_nothing(monkeypatch, budget):
    monkeypatch.setattr("traceready.runtime.preserving._BUDGET", budget)
    monkeypatch.setattr(Restless, "calls", 0)
    model = Restless()
    untouched, names, state = copy_model(model), list(vars(model)), torch.get_rng_state()
    require_true_copies(Call.of(model, X), model)
    prepare(model, (X,), check=())
    assert list(vars(model)) == names and Restless.calls == 0
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(model.state_dict(), untouched.state_dict(), rtol=0, atol=0)
    got = model(X)
    torch.set_rng_state(state)
    assert torch.equal(got, untouched(X))


def test_it_costs_prepare_one_run_and_no_copy_of_the_weights(monkeypatch):
    monkeypatch.setattr("traceready.preparation.example.LARGE", 0)
    monkeypatch.setattr("traceready.runtime.lending.LARGE", 0)
    model, runs = nn.Linear(4, 4096).eval(), itertools.count()
    addresses = numpy.zeros(9, dtype="int64").data
    model.register_forward_hook(
        lambda m, a, out: addresses.__setitem__(next(runs), m.weight.data_ptr())
    )
    prepare(model, (X,))
    assert [one for one in addresses if one] == [model.weight.data_ptr()] * 3


STEP = itertools.count()


class Unsteady(nn.Module):
    def __init__(self, noise):
        super().__init__()
        self.noise = noise

    def forward(self, x):
        return x + self.noise()


@pytest.mark.parametrize(
    "noise", [lambda: sum(os.urandom(64)), lambda: next(STEP) % 2, lambda: min(next(STEP), 1)]
)
def test_no_alarm_on_a_model_that_does_not_repeat_itself(noise):
    model = Unsteady(noise)
    require_true_copies(Call.of(model, X), model)
    assert changes(prepare(model, (X,), check=()))


GAINS = weakref.WeakKeyDictionary()


class Registered(nn.Module):
    def __init__(self):
        super().__init__()
        GAINS[self] = 3

    def forward(self, x):
        return x * GAINS.get(self, 1)


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 3

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "gain"}

    def forward(self, x):
        return x * self.gain


def reads_a_stale_value():
    source = HOOKED.format(held="table", hook="lambda *a: put(globals()['table'], *a)", read=LAST)
    model = load(source).model
    model(X)  # So on the example itself, a copy is right.
    return model


@pytest.mark.parametrize("call", [prepare, verify, lambda *given: capture(*given, ANY_TRACER)])
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (Registered, "keyed by its modules"),
        (lambda: nn.Sequential(Forgetful()), "loses `model.0.gain`"),
        (reads_a_stale_value, "writes into `model.held`"),
    ],
)
def test_a_copy_that_differs_is_refused_with_the_cause(call, build, cause):
    with pytest.raises(TracereadyError, match=f"a copy of this .* differs.*{cause}"):
        call(build(), (X,))
