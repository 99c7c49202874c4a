"""Branches and loops become operators under a capture, and eager stays as it was."""

import flows
import pytest
import torch
from grading import reference, verdict

import traceready

pytestmark = pytest.mark.sampled

TRANSLATED = {
    "elif": (
        "cond",
        """
        if x.mean() > 1:
            y = self.a(x)
        elif x.mean() < -1 and x.std() > 0.1:
            y = self.b(x)
        else:
            y = x
        return y + 1
        """,
    ),
    "an elif after a plain test": (
        "cond",
        """
        if self.limit < 0:
            x = -x
        elif not x.max().item() > 2.5:
            x = self.a(x)
        return x
        """,
    ),
    "a test that is legal only after another": (
        "cond",
        """
        mask = x > 0 if self.limit > 0 else None
        if mask is not None and mask.all():
            x = self.a(x)
        return x
        """,
    ),
    "a conditional expression": (
        "cond",
        """
        y = self.a(x) if x.abs().max() > 4 else self.b(x)
        return y * 2
        """,
    ),
    "a return under a plain test": (
        "cond",
        """
        if self.limit > 0:
            if x.mean() > 1:
                return self.a(x)
            x = x * 2
        return self.b(x)
        """,
    ),
    "arms that both go on": (
        "cond",
        """
        if x.abs().mean() > 2:
            if x.mean() > 1:
                return x
            x = self.a(x)
        return self.b(x)
        """,
    ),
    "changes in place": (
        "cond",
        """
        y = self.a(x)
        if x.mean() > 1:
            y += self.b(x)
            y[:, 0] = 0
        return y
        """,
    ),
    "a clamp for overflow": (
        "cond",
        """
        x = self.a(x)
        if x.dtype == torch.float32 and (x.abs() > 5).any():
            bound = torch.finfo(x.dtype).max / 1e38
            x = torch.clamp(x, min=-bound, max=bound)
        return x
        """,
    ),
    "an empty selection that returns": (
        "cond",
        """
        large = x[x > 4]
        if large.numel() == 0:
            return x
        return x - large.mean()
        """,
    ),
    "a size with layers in the arms": (
        "cond",
        """
        if x.shape[1] > 4:
            x = self.a(x)
        else:
            x = torch.tanh(self.b(x))
        return x
        """,
    ),
    "continue among layers": (
        "cond",
        """
        for layer in self.layers:
            if x.abs().mean() > 2:
                x = x / 2
                continue
            x = x + layer(x)
        return x
        """,
    ),
    "break among layers": (
        "cond",
        """
        for layer in self.layers:
            y = layer(x)
            x = x / 2
            if x.abs().mean() < 1:
                break
        return x + y
        """,
    ),
    "return and break among layers": (
        "cond",
        """
        for layer in self.layers:
            x = x * 2
            if x.mean() > 10:
                return layer(x)
            if x.mean() < -10:
                break
        return self.a(x)
        """,
    ),
    "while": (
        "while_loop",
        """
        while x.abs().max() > 1:
            x = x / 2 + 0.1 * self.a(x).tanh()
        return x
        """,
    ),
    "while with a counter and an error": (
        "while_loop",
        """
        steps, error = 0, float("inf")
        while steps < self.limit and error > 0.1:
            y = x / 2
            error = (y - x).abs().max()
            x = y
            steps += 1
        return x
        """,
    ),
    "while True": (
        "while_loop",
        """
        while True:
            y = self.a(x)
            x = x / 3
            if x.abs().max() < 1:
                break
        return x + y
        """,
    ),
    "return from a range": (
        "cond while_loop",
        """
        for _ in range(self.limit):
            x = x / 1.5
            if x.abs().max() < 1:
                return self.a(x)
        return self.b(x)
        """,
    ),
    "break along an axis": (
        "while_loop",
        """
        total = x.new_zeros(x.shape[0], 4)
        for t in range(x.shape[1]):
            total = total + x[:, t]
            if total.abs().max() > 4:
                break
        return total
        """,
    ),
    "a cell": (
        "scan",
        """
        state = (x.new_zeros(x.shape[0], 4), x.new_zeros(x.shape[0], 4))
        rows = []
        for t in range(x.size(1)):
            state = self.cell(x[:, t, :], state)
            rows.append(state[0].unsqueeze(1))
        y = torch.cat(rows, 1)
        return y + state[1][:, None]
        """,
    ),
    "backwards, into a tensor": (
        "scan",
        """
        out = torch.zeros_like(x)
        h = torch.zeros_like(x[:, 0])
        for t in reversed(range(x.shape[1])):
            h = torch.tanh(self.a(h) + x[:, t])
            out[:, t] = h
        return out
        """,
    ),
    "from the second step": (
        "scan",
        """
        rows = [x[:, 0]]
        for t in range(1, x.shape[1]):
            rows.append(x[:, t] - self.a(x[:, t - 1]))
        return torch.stack(rows, dim=1)
        """,
    ),
    "a sum from zero": (
        "scan",
        """
        total = 0
        for t, column in enumerate(x.unbind(1)):
            total = total + self.a(column) * (t + 1)
        return total
        """,
    ),
    "the batch": (
        "scan",
        """
        rows = []
        for sample in self.a(x):
            rows.append((sample @ sample.T).softmax(-1) @ sample)
        return torch.stack(rows)
        """,
    ),
    "a comprehension": (
        "scan",
        """
        return torch.stack([self.a(x[i]).cumsum(0) for i in range(x.shape[0])])
        """,
    ),
    "the last result": (
        "scan",
        """
        h = x[:, 0]
        for t in range(x.shape[1]):
            y = self.a(h)
            h = y.tanh() + x[:, t : t + 1].sum(1)
        return y
        """,
    ),
    "a branch in a recurrence": (
        "cond scan",
        """
        h = x[:, 0]
        for t in range(x.shape[1]):
            if t % 2 == 0 or h.mean() > 1:
                h = self.a(h).tanh()
            h = h + x[:, t]
        return h
        """,
    ),
    "two axes": (
        "scan",
        """
        rows = []
        for i in range(x.shape[0]):
            h = x[i, 0]
            for t in range(x.shape[1]):
                h = self.a(h).tanh() + x[i][t]
            rows.append(h)
        return torch.stack(rows)
        """,
    ),
    "a row that is changed in place": (
        "scan",
        """
        y = torch.zeros_like(x)
        for i in range(x.shape[0]):
            y[i].copy_(self.a(x[i]))
        return y
        """,
    ),
    "tuples that are collected": (
        "scan",
        """
        state, states = (x[:, 0], x[:, 0]), []
        for t in range(x.shape[1]):
            state = self.cell(x[:, t], state)
            states.append(state)
            last = self.cell(x[:, t])
        return states[-1][0] + last[1]
        """,
    ),
    "integers that no double holds": (
        "scan",
        """
        code = torch.zeros(x.shape[0], dtype=torch.long)
        for t in range(x.shape[1]):
            code = code * -1000003 + (x[:, t, 0] > 0) + 5
        return code % 7
        """,
    ),
    "a count from a tensor": (
        "while_loop",
        """
        for _ in range((x > 2).sum().clamp(max=5).item()):
            x = self.a(x)
        return x
        """,
    ),
    "an idle expert": (
        "",
        """
        x = x.flatten(0, 1)
        choice, out = x[:, :3].argmax(-1), torch.zeros_like(x)
        for i, layer in enumerate(self.layers):
            rows = torch.where(choice == i)[0]
            if rows.numel() == 0:
                continue
            out.index_add_(0, rows, layer(x[rows]))
        return out
        """,
    ),
    "a mask with nothing in it": (
        "",
        """
        out, mask = x.clone(), x[..., 0] > 4
        if mask.any():
            out[mask] = self.a(x[mask])
        return out
        """,
    ),
    "the experts that were hit": (
        "",
        """
        x = x.flatten(0, 1)
        mask, out = F.one_hot(x[:, :3].argmax(-1), 3).T, torch.zeros_like(x)
        for expert in (mask.sum(-1) > 0).nonzero():
            rows = torch.where(mask[expert].squeeze(0))[0]
            out[rows] += self.layers[expert](x[rows])
        return out
        """,
    ),
    "numpy": (
        "",
        """
        values = x.detach().cpu().numpy()
        values = np.clip(values, -1, 1) - values.mean(axis=-1, keepdims=True)
        return self.a(torch.from_numpy(values.astype(np.float32)))
        """,
    ),
}
REFUSED = {
    "a list that an arm extends": """
        rows = [x]
        if x.mean() > 0:
            rows.append(self.a(x))
        return sum(rows)
        """,
    "a change of the argument": """
        if x.mean() > 0:
            x += self.a(x)
            x = self.b(x)
        return x
        """,
    "a change that another name sees": """
        y = self.a(x)
        first = y[:, 0]
        if x.mean() > 0:
            y += self.b(x)
            x = self.b(x)
        return first + y[:, 1] + x[:, 0]
        """,
    "a later change through the result": """
        y = self.a(x)
        if x.mean() > 0:
            z = y
        else:
            z = self.b(x)
        z += 1
        return y + z
        """,
    "random numbers": """
        if x.mean() > 0:
            x = self.a(x) + torch.randn_like(x)
        return x
        """,
    "dropout in any mode": """
        if x.mean() > 0:
            x = F.dropout(self.a(x), 0.5)
        return x
        """,
    "a store on the module": """
        if x.mean() > 0:
            self.limit = 1
            x = self.a(x)
        return x
        """,
    "a variable that one arm lacks": """
        if x.mean() > 0:
            y = self.a(x)
        return y
        """,
    "a growing prefix": """
        rows = []
        for t in range(x.shape[1]):
            rows.append(x[:, : t + 1].mean(1))
        return torch.stack(rows)
        """,
    "a list that is returned": """
        rows = []
        for t in range(x.shape[1]):
            rows.append(x[:, t])
        return rows
        """,
    "a state that starts as None": """
        state = None
        for t in range(x.shape[1]):
            state = self.cell(x[:, t], state)
        return state[0]
        """,
    "a counter that is returned": """
        steps = 0
        while x.abs().max() > 1:
            x = x / 2
            steps += 1
        return x, steps
        """,
    "a hit expert that does more": """
        x = x.flatten(0, 1)
        choice, out = x[:, :3].argmax(-1), torch.zeros_like(x)
        for e in choice.unique().tolist():
            out = out + self.layers[e](x)
        return out
        """,
    "a row that a layer changes": """
        y, h = self.a(x), x[:, 0]
        for t in range(x.shape[1]):
            h = h + self.rectify(y[:, t])
        return h + y.sum(1)
        """,
    "a change of what dropout has passed on": """
        h = self.a(x)
        y = self.drop(h)
        if x.mean() > 0:
            y += self.b(y)
            y = y * 2
        return y + h
        """,
    "a later change by a layer": """
        h = self.a(x)
        if x.mean() > 0:
            y = self.b(h)
        else:
            y = h
        return self.rectify(y) + h
        """,
    "a change that a dict sees": """
        h = torch.zeros_like(x[:, 0])
        kept = {"h": h}
        for t in range(x.shape[1]):
            h += x[:, t]
        return kept["h"]
        """,
    "a change through the view that a function gave": """
        out = torch.zeros_like(x)
        heads = self.heads(out)
        for t in range(x.shape[1]):
            heads[:, t] = x[:, t].view(-1, 2, 2)
        return out
        """,
    "a selection from each sample": """
        rows = []
        for i in range(x.shape[0]):
            rows.append(x[i][x[i, :, 0] > 0])
        return torch.cat(rows)
        """,
    "a state that grows": """
        while x.abs().mean() > 1:
            x = torch.cat([x, x[:, :1] * 0], 1)
        return x
        """,
    "a count in an arm": """
        n = 0
        for layer in self.layers:
            if x.mean() > 0:
                x = layer(x)
                n += 1
        return x / (n + 1)
        """,
    "an arm that returns None": """
        if x.mean() > 0:
            return None
        return self.a(x)
        """,
    "an array that is returned": """
        values = x.detach().numpy()
        return torch.from_numpy(values), values
        """,
}
NEED_PREPARE = {"from the second step", "two axes"}
"""Stock export adds guards of its own to these."""
each_case = pytest.mark.parametrize("case", TRANSLATED)


def pair(case):
    source = flows.source_of(TRANSLATED[case][1])
    return flows.built(source), flows.built(flows.fixed(source))


@each_case
def test_fixed_code_is_the_same_in_eager_and_exports_for_every_input(case):
    original, model = pair(case)
    for given in flows.inputs():
        assert torch.equal(model(*given), original(*given))
    program = flows.exported(model)
    assert flows.operators_in(program) == set(TRANSLATED[case][0].split())
    given = flows.inputs()[:1] if case in NEED_PREPARE else None
    flows.assert_same(program.module(), original, given)


@each_case
def test_a_prepared_model_exports_for_every_input(case):
    original = flows.built(flows.source_of(TRANSLATED[case][1]))
    ready = traceready.prepare(original, flows.inputs()[0], targets="export", check=())
    assert traceready.changes(ready).dropped == []
    program = flows.exported(ready)
    assert flows.operators_in(program) == set(TRANSLATED[case][0].split())
    flows.assert_same(program.module(), original)


@each_case
def test_a_second_fix_changes_nothing(case):
    once = flows.fixed(flows.source_of(TRANSLATED[case][1]))
    assert flows.fixed(once) == once


@pytest.mark.parametrize("target", ["onnx", "compile", "script"])
@pytest.mark.parametrize(
    "case",
    [
        "elif",
        "break among layers",
        "while True",
        "backwards, into a tensor",
        "a cell",
        "an idle expert",
    ],
)
def test_the_other_targets(case, target):
    source = flows.source_of(TRANSLATED[case][1])
    original = reference(lambda: flows.built(source), flows.inputs())
    before = verdict(original, lambda: flows.built(source), target) if target == "script" else "ok"
    assert verdict(original, lambda: flows.built(flows.fixed(source)), target) == before


@pytest.mark.parametrize("case", REFUSED)
def test_what_an_operator_cannot_do_is_only_reported(case):
    result = traceready.rewrite(flows.source_of(REFUSED[case]), targets="export", unsafe_fixes=True)
    assert "_in_graph" not in result.code
    assert result.remaining


@pytest.mark.parametrize("case", ["elif", "break among layers"])
def test_a_graph_has_the_gradients_of_the_original(case):
    original, model = pair(case)
    graph = flows.exported(model).module()
    for given in flows.inputs()[2:4]:
        want = flows.gradients(original, given)
        torch.testing.assert_close(flows.gradients(graph, given), want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("route", ["fix", "prepare"])
@pytest.mark.parametrize("case", ["while True", "a cell"])
def test_backward_through_a_loop_raises(case, route):
    original, model = pair(case)
    if route == "prepare":
        model = traceready.prepare(original, flows.inputs()[0], targets="export", check=())
    program = flows.exported(model)
    for graph in program, program.run_decompositions():
        with pytest.raises(RuntimeError, match="not implemented"):
            flows.gradients(graph.module(), flows.inputs()[2])


def test_compile_keeps_the_plain_loop_where_gradients_are_on():
    original, model = pair("while")
    given = flows.inputs()[2]
    model.forward = torch.compile(model.forward, backend="eager")
    torch.testing.assert_close(flows.gradients(model, given), flows.gradients(original, given))


def test_a_model_that_trains_keeps_its_plain_branch():
    source = flows.source_of("if x.mean() > 0:\n    x = self.drop(self.a(x))\nreturn x")
    model = flows.built(flows.fixed(source))
    assert flows.operators_in(flows.exported(model)) == {"cond"}
    model.drop.train()
    with pytest.raises(Exception, match="data-dependent"):
        flows.exported(model)


@pytest.mark.parametrize("case", ["a cell", "the last result"])
def test_a_length_of_one(case):
    original = pair(case)[0]
    ready = traceready.prepare(original, flows.inputs()[0], targets="export", check=())
    flows.assert_same(flows.exported(ready).module(), original, [(torch.randn(2, 1, 4),)])


def test_a_graph_raises_where_a_loop_would_read_past_the_end_in_its_first_turn():
    original = pair("from the second step")[0]
    ready = traceready.prepare(original, flows.inputs()[0], targets="export", check=())
    with pytest.raises(RuntimeError, match="bounds"):
        flows.exported(ready).module()(torch.randn(2, 1, 4))


def test_names_and_strings_of_the_copy_keep_their_meaning():
    body = """
        F, nn, _cond = x.shape[0], len("a\\\\n'\\""), 2
        if x.mean() > 0:
            x = self.a(x) * nn * _cond * len(r"\\d" + f"{nn!r:>3}") + F
        return x
    """
    source = flows.source_of(body)
    flows.assert_same(
        flows.exported(flows.built(flows.fixed(source))).module(), flows.built(source)
    )


UNROLLED = {
    "a first number that the later dtype lacks": """
        before, rows = -1, []
        for t in range(x.shape[1]):
            now = x[:, t, 0] > 0
            rows.append(now != before)
            before = now
        return torch.stack(rows, 1)
        """,
    "a state that broadcasts": """
        h = torch.zeros(1, 4)
        for t in range(x.shape[1]):
            h = torch.tanh(self.a(h) + x[:, t])
        return h
        """,
    "no turn in the example": """
        rows = [x[:, 0]]
        for t in range(5, x.shape[1]):
            rows.append(x[:, t] - x[:, t - 5])
        return torch.stack(rows, 1)
        """,
}


@pytest.mark.parametrize("case", UNROLLED)
def test_a_loop_that_scan_cannot_take_is_unrolled_behind_a_guard(case):
    source = flows.source_of(UNROLLED[case])
    graph = flows.exported(flows.built(flows.fixed(source))).module()
    flows.assert_same(graph, flows.built(source), [(torch.randn(3, 5, 4),)])
    with pytest.raises(AssertionError, match="Guard failed"):
        graph(torch.randn(2, 7, 4))


def test_rows_of_several_lengths_are_never_stacked():
    body = """
        keep, rows = x[..., 0] > -9, []
        for i in range(x.shape[0]):
            rows.append(x[i][keep[i]] * 2)
        return torch.cat(rows)
    """
    original = flows.built(flows.source_of(body))
    model = flows.built(flows.fixed(flows.source_of(body)))
    with pytest.raises(TypeError, match="size may differ"):
        flows.exported(model)
    ready = traceready.prepare(original, flows.inputs()[0], targets="export", check=())
    for graph in flows.exported(ready), torch.export.export(model, flows.inputs()[0]):
        flows.assert_same(graph.module(), original, [(flows.inputs()[0][0] * 20,)])
