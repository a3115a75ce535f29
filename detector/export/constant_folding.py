"""Removes the shape arithmetic from an ONNX graph whose input has a fixed shape."""

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from detector.inference.graph import OPSET, NotTraceable

# The reference implementation takes seconds to resize a transformer's position embeddings. Runtimes fold that node.
UNFOLDED_OPERATORS = ("Resize",)


def fold_constants(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Return an equivalent graph with static shapes, whose nodes all contribute to its outputs.

    Nodes that depend only on shapes and weights become initializers. `graph` must have no subgraphs.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    types = {value.name: value.type for value in graph.input}
    types |= {name: _get_tensor_type(tensor) for name, tensor in constants.items()}
    nodes = []
    for node in graph.node:
        input_names = [name for name in node.input if name]
        if node.op_type == "Shape":
            shape = [dimension.dim_value for dimension in types[node.input[0]].tensor_type.shape.dim]
            arrays = {node.input[0]: np.broadcast_to(np.float32(0), shape)}
        elif node.op_type not in UNFOLDED_OPERATORS and all(name in constants for name in input_names):
            arrays = {name: numpy_helper.to_array(constants[name]) for name in input_names}
        else:
            types |= _infer_output_types(node, types, constants)
            nodes.append(node)
            continue
        outputs = ReferenceEvaluator(node, opsets={"": OPSET}).run(None, arrays)
        for name, array in zip(node.output, outputs, strict=True):
            constants[name] = numpy_helper.from_array(np.asarray(array), name)
            types[name] = _get_tensor_type(constants[name])

    required_names = {value.name for value in graph.output}
    required_nodes = []
    for node in reversed(nodes):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            required_nodes.append(node)
    return onnx.helper.make_graph(
        required_nodes[::-1],
        graph.name,
        graph.input,
        [onnx.helper.make_value_info(value.name, types[value.name]) for value in graph.output],
        [tensor for name, tensor in constants.items() if name in required_names],
    )


def _get_tensor_type(tensor: onnx.TensorProto) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)


def _infer_output_types(
    node: onnx.NodeProto, types: dict[str, onnx.TypeProto], constants: dict[str, onnx.TensorProto]
) -> dict[str, onnx.TypeProto]:
    """Return the type and shape of each output of `node`. Raise `NotTraceable` if a shape depends on the data."""
    output_types = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, OPSET),
        node,
        {name: types[name] for name in node.input if name},
        {name: constants[name] for name in node.input if name in constants},
    )
    for name in filter(None, node.output):
        tensor_type = output_types.get(name, onnx.TypeProto()).tensor_type
        if not tensor_type.HasField("shape") or not all(size.HasField("dim_value") for size in tensor_type.shape.dim):
            raise NotTraceable(f"this model has no raw form, because the shape of a {node.op_type} node is not fixed")
    return output_types
