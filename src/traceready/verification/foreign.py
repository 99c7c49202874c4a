"""What to ask of a graph that was captured elsewhere, beside replaying it."""

from collections import defaultdict

import torch
from torch import nn

from traceready.log import swallowing
from traceready.runtime import Captured
from traceready.verification.behaviour import behaviour_of, paired
from traceready.verification.comparison import Leaves, leaves
from traceready.verification.structure import described
from traceready.verification.trials import Trial

_SAMPLE, _FEWEST_VALUES = 256, 8


def other_structure(graph: Captured, trial: Trial) -> tuple[str | None, str | None]:
    """Why the results on the example cannot be paired, and a note on those that are left out."""
    call, want = trial.probes[0].call, trial.expected[0]
    with swallowing("looking at the structure of a graph's results"):
        assert want is not None
        graph, results = graph.copy(), []

        def run(*args: object, **kwargs: object) -> object:
            results.append(graph(*args, **kwargs))
            return results[0]

        got = behaviour_of(run, None, call, trial.seed_of(0), False)
        mine, theirs = paired(got, want, graph)
        if mine and mine.keys() == theirs.keys():
            left: Leaves = {n: v for n, v in want.outputs.items() if n not in theirs}
            is_partial = graph.outputs and any(map(torch.is_tensor, left.values()))
            return None, f"not compared: {described(left)}" if is_partial else None
        own = results[0] if graph.outputs else graph.backend.named(graph, results[0])
        return (
            f"its results have another structure: it gives {described(leaves(own, 'output'))}, "
            f"and the model {described(want.outputs)}. Pair them with `outputs` or `--outputs`"
        ), None
    return None, None


def changed_weight(graph: Captured, model: nn.Module) -> str | None:
    """A weight that is the model's but for a few values, as a row that no input has looked up.

    An exporter may rename or transpose a weight. If it folds one, most of the values change.
    """
    by_shape = defaultdict(list)
    for name, own in model.named_parameters():
        for form in (own, own.T) if own.dim() == 2 else (own,):
            by_shape[form.shape, form.dtype].append((name, form.detach()))
    for _, held in graph.backend.weights(graph.program):
        if not torch.is_tensor(held) or held.layout != torch.strided or not held.numel():
            continue
        places = torch.linspace(0, held.numel() - 1, _SAMPLE, dtype=torch.double).long().unique()
        index = torch.unravel_index(places, held.shape)
        sample, changed = held[index].cpu(), dict[str, int]()
        for name, weight in by_shape[held.shape, held.dtype]:
            same = sample[weight[index].cpu() == sample]
            if 2 * len(same) > len(sample) and len(same.unique()) >= _FEWEST_VALUES:
                changed[name] = min(
                    int((weight.cpu().nan_to_num() != held.cpu().nan_to_num()).sum()),
                    changed.get(name, held.numel()),
                )
        if changed and all(changed.values()):
            name = min(changed, key=changed.__getitem__)
            return f"its copy of `{name}` differs from the model's in {changed[name]} of the values"
    return None
