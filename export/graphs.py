"""From a torch module to an ONNX file."""

import onnx
import torch

from .quiet import quiet

_OPSET = 18
# ONNX Runtime 1.23, which JetPack 6 has, refuses the newest IR versions.
_IR_VERSION = 10


def to_onnx(module: torch.nn.Module, sample: dict[str, torch.Tensor]) -> bytes:
    with quiet():
        program = torch.onnx.export(
            module,
            kwargs=sample,
            input_names=list(sample),
            output_names=["features", "tokens"],
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = _IR_VERSION
    # The exporter's notes hold stack traces, and so paths of this machine.
    graph = model.graph
    for part in (*graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    graph.ClearField("metadata_props")
    return bytes(model.SerializeToString())
