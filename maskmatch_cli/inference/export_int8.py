"""An ONNX model with int8 weights, quantized by onnxruntime and compared with its checkpoint."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static
from torch import Tensor

from maskmatch_cli.inference.export import Exported, as_onnx
from maskmatch_cli.inference.int8 import input_range, is_plain, layer_inputs
from maskmatch_cli.inference.model import Model
from maskmatch_cli.models.vit import ViTClassifier

_IMAGES_FOR_SMOOTHING, _IMAGES_FOR_RANGES = 8, 64
# With 7-bit weights, sums cannot overflow on CPUs that lack VNNI.
_WEIGHTS: dict[str, Any] = {"per_channel": True, "reduce_range": True}


def as_int8_onnx(model: Model, images: Tensor) -> bytes:
    """`images` are real ones, uint8 [N, C, S, S], which show how large the activations get."""
    network, inputs = Exported(model), model.classifier.normalize(images[:_IMAGES_FOR_RANGES] / 255)
    vit = network.classifier if isinstance(network.classifier, ViTClassifier) else None
    if vit:
        _smooth(vit, inputs[:_IMAGES_FOR_SMOOTHING])
    graph = as_onnx(model, network)
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    del graph.graph.value_info[:]  # the quantizer transposes some weights, and would then trip over their old shapes
    logging.disable(logging.WARNING)  # its advice is for whoever calls it
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            if vit:
                quantize_dynamic(graph, path, ["MatMul"], nodes_to_quantize=_block_products(graph, vit), **_WEIGHTS)
            else:  # onnxruntime's convolutions are fast only with fixed ranges
                operators = ["Conv", "Add", "Relu", "MaxPool"]
                quantize_static(
                    graph,
                    path,
                    _Batches(inputs),
                    op_types_to_quantize=operators,
                    activation_type=QuantType.QUInt8,
                    **_WEIGHTS,
                )
            quantized = onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)
    onnx.helper.set_model_props(quantized, metadata)
    return quantized.SerializeToString()


def agreement(content: bytes, model: Model, images: Tensor) -> float:
    """The share of `images` to which the ONNX model gives the checkpoint's label and status."""
    session, rejection = onnxruntime.InferenceSession(content), model.checkpoint.rejection
    expected, same = model.inference.answers(images), []
    for image, logits, unknown in zip(images, *expected, strict=True):
        outputs = session.run(None, {"images": model.classifier.normalize(image[None] / 255).numpy()})
        rejected = rejection is not None and outputs[1][0] > rejection.threshold
        same.append(rejected == bool(unknown) and (rejected or outputs[0].argmax() == int(logits.argmax())))
    return float(np.mean(same))


@torch.no_grad()
def _smooth(vit: ViTClassifier, inputs: Tensor) -> None:
    """Evens out the channels that the products take, as onnxruntime rounds them all alike. The outputs stay."""
    seen = layer_inputs(vit, inputs)
    for block in filter(is_plain, vit.backbone.blocks):
        for norm, layer in ((block.norm1, block.attn.qkv), (block.norm2, block.mlp.fc1)):
            centre, step = input_range(layer, seen[layer])
            if layer.bias is not None:
                layer.bias += layer.weight @ centre
                norm.bias -= centre
            norm.weight /= step
            norm.bias /= step
            layer.weight *= step


def _block_products(graph: onnx.ModelProto, vit: ViTClassifier) -> list[str]:
    """The nodes of the blocks' linear layers, without the first block's, whose inputs vary too much."""
    weights = {tensor.name for tensor in graph.graph.initializer}
    products = [node.name for node in graph.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    each = sum(isinstance(module, torch.nn.Linear) for module in vit.backbone.blocks[0].modules())
    return products[1 + each : 1 + each * vit.depth]  # the patch embedding comes first


class _Batches(CalibrationDataReader):
    def __init__(self, inputs: Tensor) -> None:
        self._batches = iter(inputs.split(1))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"images": batch.numpy()} for batch in self._batches), None)
