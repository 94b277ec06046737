"""Exports trained networks, and checks that ONNX Runtime agrees with PyTorch."""

import logging
import warnings
from collections.abc import Mapping

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from spid.bundles.manifests import CONTEXT, Signature
from spid.bundles.runtime import open_session
from spid.core.arrays import Floats
from spid.core.errors import SpidError
from spid.core.geometry import CELL, Geometry
from spid_tools.train.twin import Twin


def landscape(geometry: Geometry) -> Floats:
    """A random picture, `[3, y, x]`, about as smooth as a photo."""
    walk = np.random.default_rng(0).standard_normal((3, *geometry.shape)).cumsum(1).cumsum(2)
    picture: Floats = ((walk - walk.min()) / np.ptp(walk)).astype(np.float32)
    return picture


def ladder_examples(geometry: Geometry) -> dict[str, Floats]:
    """The inputs of the ladder's networks, part of the way up."""
    rng, picture = np.random.default_rng(0), landscape(geometry)
    twin = Twin(picture, 0.3, rng)
    measured, risk = twin.measured, np.zeros((*twin.measured.levels.shape, 5), np.float32)
    for _ in range(4):
        twin.spend(risk, rng.random(measured.precision.shape, np.float32), 4000, 0)
    return {
        "estimate": geometry.join_cells(measured.estimate()),
        "levels": geometry.cell_map(measured.levels)[None].astype(np.float32),
        "coefficients": geometry.gridded(measured.coefficients).reshape(-1, *geometry.grid),
        "noise": geometry.gridded(measured.noise),
        "room": geometry.gridded(measured.luma),
        "luma": picture[:1],
        "picture": picture[:1],
        "context": np.resize(picture[:, ::CELL, ::CELL], (CONTEXT, *geometry.grid)),
    }


def _store_weights_as_halves(model: onnx.ModelProto) -> None:
    """Halve the file. The weights are cast back on loading. The planes' own matrices must stay exact."""
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) == 4 and tensor.name.endswith("weight"):
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    del graph.value_info[:]
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths


def for_any_shape(data: bytes) -> bytes:
    """The file of a network that is convolutional throughout, with the height and width of its tensors left open."""
    model = onnx.load_from_string(data)
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in zip(value.type.tensor_type.shape.dim[2:], ("height", "width"), strict=True):
            axis.dim_param = f"{value.name}_{name}"
    opened: bytes = model.SerializeToString()
    return opened


def export_constant(role: str, value: Floats) -> bytes:
    """An ONNX file that has no input, and gives `value`."""
    stored, output = (
        numpy_helper.from_array(value[None], "value"),
        helper.make_tensor_value_info(role, TensorProto.FLOAT, [1, *value.shape]),
    )
    graph = helper.make_graph([helper.make_node("Identity", ["value"], [role])], role, [], [output], [stored])
    data: bytes = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    ).SerializeToString()
    return data


def export_network(
    role: str, network: nn.Module, signature: Signature, examples: Mapping[str, Floats], tolerance: float
) -> bytes:
    """One network as an ONNX file, whose output on the `examples` of its inputs is within `tolerance` of PyTorch's."""
    feed = {name: np.ascontiguousarray(examples[name][None, : shape[0]]) for name, shape in signature.inputs.items()}
    inputs = tuple(torch.from_numpy(value) for value in feed.values())
    network = network.cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # PyTorch's own deprecations
        expected = network(*inputs).numpy()
        program = torch.onnx.export(network, inputs, input_names=list(feed), output_names=[role], verbose=False)
    assert program
    model = program.model_proto
    _store_weights_as_halves(model)
    data: bytes = model.SerializeToString()
    error = np.abs(open_session(data, "cpu", 1).run(None, feed)[0] - expected).max()
    if not error <= tolerance:
        raise SpidError(f"the exported {role} differs from PyTorch's by {error:.3g}; the bundle was not written")
    return data
