"""Measure whole models at dynamic sizes: under stock export, and with traceready.

    python benchmarks/whole.py --rows rows.jsonl --routes stock,prepare --only 'tv_swin*'

It needs `whole-requirements.txt`, in an environment of its own, and `fork`. Rows that the file
has already are kept, and not measured again.
"""

import argparse
import json
import multiprocessing
import resource
import time
import warnings
from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import transformers
import whole_zoo
from capture_grading import GRAPH_TOLERANCE, Reference, copied, exported, failure, reseed
from capture_results import FAILS, Grade

import traceready

Graph = Callable[..., Any]
SETS = {"first": whole_zoo.FIRST, "second": whole_zoo.SECOND, "unseen": whole_zoo.UNSEEN}


def stock(model: Any, inputs: list[Any]) -> Graph:
    return exported(model, inputs).module()


def prepare(model: Any, inputs: list[Any]) -> Graph:
    return stock(traceready.prepare(model, copied(inputs[0])), inputs)


def capture(model: Any, inputs: list[Any]) -> Graph:
    return traceready.capture(model, copied(inputs[0]), "export").module()


def onnx(model: Any, inputs: list[Any]) -> Graph:
    return in_runtime(traceready.capture(model, copied(inputs[0]), "onnx"))


def stock_onnx(model: Any, inputs: list[Any]) -> Graph:
    return in_runtime(torch.onnx.export(exported(model, inputs), verbose=False))


def in_runtime(program: Any) -> Graph:
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*arguments: torch.Tensor) -> list[torch.Tensor]:
        feed = {i.name: a.numpy() for i, a in zip(session.get_inputs(), arguments, strict=True)}
        return list(map(torch.from_numpy, session.run(None, feed)))

    return run


def compiled(model: Any, inputs: list[Any]) -> Graph:
    """Each input may need a graph, so all are run here, where the time is taken."""
    graph: Graph = torch.compile(model, fullgraph=True, backend="eager")
    with torch.no_grad():
        for arguments in inputs:
            graph(*copied(arguments))
    return graph


def prepare_compiled(model: Any, inputs: list[Any]) -> Graph:
    return compiled(traceready.prepare(model, copied(inputs[0])), inputs)


def transformers_exporter(model: Any, inputs: list[Any]) -> Graph:
    """`transformers.exporters`, with the same dynamic axes."""
    from transformers.exporters.exporter_dynamo import DynamoConfig, DynamoExporter

    inner, is_text = getattr(model, "model", model), isinstance(model, whole_zoo.Text)

    def named(*arguments: Any) -> dict[str, Any]:
        names = ["input_ids", "attention_mask"] if is_text else [inner.main_input_name]
        given = dict(zip(names, arguments, strict=True))
        if is_text and model.has_decoder:
            given["decoder_input_ids"] = arguments[0].clone()
        return given | getattr(model, "fixed", {})

    calls = [named(*arguments) for arguments in inputs]
    shapes = {
        name: {
            axis: torch.export.Dim.AUTO
            for axis, size in enumerate(value.shape)
            if any(call[name].shape[axis] != size for call in calls)
        }
        if torch.is_tensor(value)
        else None
        for name, value in calls[0].items()
    }
    config = DynamoConfig(dynamic=True, dynamic_shapes=shapes)
    module = DynamoExporter().export_program(inner, calls[0], config)[0].module()
    return lambda *arguments: module(**named(*arguments))[0 if is_text else slice(None)]


ROUTES = {
    one.__name__: one
    for one in (
        stock,
        transformers_exporter,
        prepare,
        capture,
        stock_onnx,
        onnx,
        compiled,
        prepare_compiled,
    )
}


def measure(name: str, route: str, seconds: int, sender: Any) -> None:
    """In a process of its own, which is ended after so much CPU time."""
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    build, make_inputs = whole_zoo.MODELS[name]
    reseed()
    reference = Reference.on(build, make_inputs())
    model = reference.restored(build)
    is_theirs = isinstance(getattr(model, "model", model), transformers.PreTrainedModel)
    if route == "transformers_exporter" and not is_theirs:
        sender.send((Grade("n/a"), 0))
        return
    start = time.process_time()
    try:
        graph = ROUTES[route](model, reference.inputs)
    except Exception as error:
        sender.send((failure(error), time.process_time() - start))
    else:
        spent = time.process_time() - start
        sender.send((reference.replay(graph, GRAPH_TOLERANCE), spent))


def row_of(name: str, route: str, seconds: int) -> dict[str, Any]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=measure, args=(name, route, seconds, sender))
    child.start()
    child.join()
    grade, spent = receiver.recv() if receiver.poll() else (Grade(FAILS, "did not end"), seconds)
    return {"model": name, "route": route, "seconds": round(spent, 1), **grade._asdict()}


def show(rows: list[dict[str, Any]]) -> None:
    found = {(row["model"], row["route"]): row for row in rows}
    routes = [route for route in ROUTES if any(row["route"] == route for row in rows)]
    for title, models in SETS.items():
        print(f"\n| {title} | {' | '.join(routes)} |\n|{'---|' * (len(routes) + 1)}")
        for name in models:
            cells = (found.get((name, route)) for route in routes)
            texts = [f"{cell['verdict']}, {cell['seconds']} s" if cell else "" for cell in cells]
            if any(texts):
                print(f"| {name} | {' | '.join(texts)} |")
        counts = Counter((r["route"], r["verdict"]) for r in found.values() if r["model"] in models)
        print(f"| ok | {' | '.join(str(counts[route, 'ok']) for route in routes)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=Path, required=True, help="the results, as JSON lines")
    parser.add_argument("--routes", default=",".join(ROUTES), help="some of %(default)s")
    parser.add_argument("--only", default="*", help="globs of names, or first, second or unseen")
    parser.add_argument("--timeout", type=int, default=120, help="CPU seconds for one capture")
    options = parser.parse_args()
    routes, globs = options.routes.split(","), options.only.split(",")
    if unknown := set(routes) - ROUTES.keys():
        parser.error(f"there is no route {unknown.pop()}")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    small = [(torch.ones(2, 2),), (torch.ones(3, 2),)]
    torch.onnx.export(exported(torch.nn.Linear(2, 2), small), verbose=False)  # Lazy imports.
    with options.rows.open("a+") as file:
        file.seek(0)
        rows = [json.loads(line) for line in file]
        done = {(row["model"], row["route"]) for row in rows}
        for title, models in SETS.items():
            names = (n for n in models if title in globs or any(fnmatch(n, g) for g in globs))
            for job in ((n, route) for n in names for route in routes if (n, route) not in done):
                rows.append(row_of(*job, options.timeout))
                print(json.dumps(rows[-1]), file=file, flush=True)
    show(rows)


if __name__ == "__main__":
    main()
