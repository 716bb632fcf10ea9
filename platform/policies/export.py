"""A policy as an ONNX file."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch

from blockrl.algorithms.core.policy import Graph, Policy
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.files import write_atomically


def export_onnx(policy: Policy, file: Path) -> Graph:
    """Write one step of the policy, for batches of any size, and return its graph."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("Exporting needs blockrl's `onnx` extra: pip install onnx onnxscript")
    graph = policy.graph()
    # The exporter takes an axis of length one for a constant.
    examples = tuple(torch.cat([example, example]) for example in graph.inputs.values())
    batch, shapes = torch.export.Dim("batch"), torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            graph.module.eval(),
            examples,
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_shapes=shapes.dynamic_shapes(graph.module, examples),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    write_atomically({file: model.SerializeToString()})
    return graph
