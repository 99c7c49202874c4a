"""The forward-and-backward graph of `aot_export_module`, explained and checked against eager."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.inspection.signature import (
    BUFFER,
    BUFFER_UPDATE,
    CONSTANT,
    GRADIENT,
    INPUT_UPDATE,
    LOSS,
    PARAMETER,
    USER_INPUT,
    USER_OUTPUT,
    Entry,
    Inspection,
    count_constants,
    graph_outputs,
)
from traceready.runtime import Call, CaptureError, copy_model, quiet, sandbox, seeded
from traceready.runtime.call import shape_text
from traceready.runtime.locations import Locator, enter, summarise
from traceready.runtime.private import export_joint, flatten
from traceready.runtime.sandbox import ready_for_autograd
from traceready.verification.comparison import compare_leaves, snapshot
from traceready.verification.gradients import compare_gradients

_SEED = 1

Values = dict[tuple[str, str], torch.Tensor]
"""Tensors by the kind and name of their Entry."""


def inspect_joint(model: nn.Module, call: Call, loss_index: int) -> Inspection:
    model, constants = _with_buffers(model)
    with quiet(), torch.enable_grad():
        expected = _eager(_flat(model, call, loss_index), call, loss_index)
        subject = _flat(model, call, loss_index)
        notes = [
            f"{name} is tied to {first}: both are inputs, and their gradients add up to eager's."
            for name, first in _first_names(model).items()
            if name != first
        ]
        for name, weight in subject.named_parameters():
            if (GRADIENT, name) not in expected:
                reason = (
                    "the loss does not depend on it" if weight.requires_grad else "it is frozen"
                )
                notes.append(f"{name} has no gradient: {reason}.")
                weight.requires_grad_(False)  # The exporter refuses unused parameters.
        try:
            with sandbox(0):
                inputs = list(_inputs(call, expected).values())
                graph, signature = enter(export_joint, subject, inputs, loss_index)
        except Exception as error:
            location = Locator(subject).of_error(error)
            raise CaptureError("joint", summarise(error), location) from error
        found = _explain(graph, signature, call, loss_index, expected)
        if count := count_constants(graph):
            notes.append(f"Tensor constants inside the graph, which are not inputs: {count}.")
        outputs = _checked(found, copy_model(model), call, expected)
    named = (replace(e, kind=CONSTANT) if e.name in constants else e for e in found.inputs)
    return replace(found, inputs=tuple(named), outputs=outputs, notes=tuple(notes))


def _with_buffers(model: nn.Module) -> tuple[nn.Module, set[str]]:
    """A copy in which plain tensor attributes, which the exporter refuses, are buffers."""
    model, names = copy_model(model), set()
    for path, module in model.named_modules():
        for name, value in list(vars(module).items()):
            if type(value) is torch.Tensor and not value.requires_grad:
                delattr(module, name)
                module.register_buffer(name, value, persistent=False)
                names.add(f"{path}.{name}".lstrip("."))
    return model, names


def _flat(model: nn.Module, call: Call, loss_index: int) -> nn.Module:
    """A copy that takes and returns flat tensors, with all but the loss detached."""

    def unflatten(module: nn.Module, tensors: Any, _: Any) -> tuple[Any, Any]:
        nested = call.with_leaves(dict(zip(call.tensors, tensors, strict=True)))
        return nested.args, nested.kwargs

    def detach(module: nn.Module, _: Any, output: Any) -> tuple[torch.Tensor, ...]:
        tensors = [leaf for _, leaf in flatten(output)[0] if isinstance(leaf, torch.Tensor)]
        return tuple(t if i == loss_index else t.detach() for i, t in enumerate(tensors))

    model = copy_model(model)
    model.register_forward_pre_hook(unflatten, prepend=True, with_kwargs=True)
    model.register_forward_hook(detach)
    return model


def _first_names(model: nn.Module) -> dict[str, str]:
    """For each parameter's name, the first name of that tensor. They differ for tied weights."""
    first: dict[int, str] = {}
    named = model.named_parameters(remove_duplicate=False)
    return {name: first.setdefault(id(weight), name) for name, weight in named}


def _inputs(call: Call, expected: Values | None = None) -> dict[str, torch.Tensor]:
    """Copies of the call's tensors. Those that require a gradient, and get one, still do."""
    inputs = call.clone().tensors
    for name, tensor in call.tensors.items():
        gets_one = expected is None or (GRADIENT, name) in expected
        inputs[name].requires_grad_(tensor.requires_grad and gets_one)
    return inputs


def _eager(model: nn.Module, call: Call, loss_index: int) -> Values:
    inputs = _inputs(call)
    try:
        with seeded(_SEED):
            outputs = enter(model, *inputs.values())
    except Exception as error:
        raise TracereadyError(
            f"the model rejects the example ({call}): {summarise(error)}"
        ) from error
    if not 0 <= loss_index < len(outputs):
        raise TracereadyError(
            f"the model returns {len(outputs)} tensors, so none is number {loss_index}"
        )
    loss = outputs[loss_index]
    if loss.numel() != 1 or not loss.requires_grad:
        problem = f"has shape {shape_text(loss.shape)}" if loss.numel() != 1 else "has no gradient"
        raise TracereadyError(
            f"a joint graph needs a scalar loss, but output {loss_index} {problem}: "
            "wrap the model in a module that returns its loss"
        )
    named = (*model.named_parameters(), *inputs.items())
    sources = {name: tensor for name, tensor in named if tensor.requires_grad}
    ready_for_autograd()
    gradients = torch.autograd.grad(loss, list(sources.values()), allow_unused=True)
    values = {(GRADIENT, n): g for n, g in zip(sources, gradients, strict=True) if g is not None}
    ties = _first_names(model).items()
    values |= {(GRADIENT, n): values[GRADIENT, f] for n, f in ties if (GRADIENT, f) in values}
    values |= {_output_key(i, loss_index): tensor for i, tensor in enumerate(outputs)}
    values |= {(BUFFER_UPDATE, n): b for n, b in model.named_buffers(remove_duplicate=False)}
    values |= {(INPUT_UPDATE, name): tensor for name, tensor in inputs.items()}
    return {key: snapshot(tensor) for key, tensor in values.items()}


def _output_key(index: int, loss_index: int) -> tuple[str, str]:
    return LOSS if index == loss_index else USER_OUTPUT, f"output {index}"


def _explain(
    graph: Any, signature: Any, call: Call, loss_index: int, expected: Values
) -> Inspection:
    users = dict(zip(signature.user_inputs, call.tensors, strict=True))
    kinds = {node: (PARAMETER, name) for node, name in signature.inputs_to_parameters.items()}
    kinds |= {node: (BUFFER, name) for node, name in signature.inputs_to_buffers.items()}
    kinds |= {node: (USER_INPUT, name) for node, name in users.items()}
    nodes = graph.graph.find_nodes(op="placeholder")
    inputs = tuple(Entry.of(*kinds[node.name], node) for node in nodes)
    # Outputs go by position, since one node can be the gradient of several parameters.
    updates = {node: (BUFFER_UPDATE, name) for node, name in signature.buffers_to_mutate.items()}
    updates |= {
        n: (INPUT_UPDATE, users[name]) for n, name in signature.user_inputs_to_mutate.items()
    }
    results = graph_outputs(graph)
    keys = [updates[node.name] for node in results[: len(updates)]]
    keys += [_output_key(index, loss_index) for index in range(len(signature.user_outputs))]
    keys += [(GRADIENT, entry.name) for entry in inputs if (GRADIENT, entry.name) in expected]
    outputs = tuple(Entry.of(*key, node) for key, node in zip(keys, results, strict=True))
    return Inspection(inputs, outputs, graph)


def _checked(
    found: Inspection, model: nn.Module, call: Call, expected: Values
) -> tuple[Entry, ...]:
    weights = model.named_parameters(remove_duplicate=False)
    tensors = {(PARAMETER, name): weight.detach() for name, weight in weights}
    tensors |= {(BUFFER, n): b for n, b in model.named_buffers(remove_duplicate=False)}
    tensors |= {(USER_INPUT, name): tensor for name, tensor in call.clone().tensors.items()}
    with seeded(_SEED), torch.no_grad():
        results = found.graph(*(tensors[entry.kind, entry.name] for entry in found.inputs))
    keys = [(entry.kind, entry.name) for entry in found.outputs]
    got = {key: snapshot(result) for key, result in zip(keys, results, strict=True)}
    ties = _first_names(model)
    parts = {name: t for (kind, name), t in got.items() if kind == GRADIENT}
    for name in parts.keys() & ties.keys():
        shares = [part for other, part in parts.items() if ties.get(other) == ties[name]]
        got[GRADIENT, name] = torch.stack(shares).sum(0)
    errors: dict[str, float] = {}
    differing = set()
    for gradients, compare in ((True, compare_gradients), (False, compare_leaves)):
        chosen = [key for key in keys if (key[0] == GRADIENT) == gradients]
        mine, theirs = ({str(key): side[key] for key in chosen} for side in (got, expected))
        comparison = compare(mine, theirs, None)
        errors |= comparison.errors
        differing |= {difference.name for difference in comparison.differences}
    return tuple(
        replace(entry, matches=str(key) not in differing, error=errors.get(str(key)))
        for key, entry in zip(keys, found.outputs, strict=True)
    )
