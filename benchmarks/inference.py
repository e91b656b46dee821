"""`predict` beside other runtimes on the same model and cores, and its agreement with fp32.

    python benchmarks/inference.py speed RUN IMAGES    # needs `pip install openvino nncf`
    python benchmarks/inference.py agreement RUN...
    python benchmarks/inference.py export RUN...

`speed` times ours from files, and the others from tensors that are ready, which favours them. The contenders take
turns, and each keeps its best time. The last two score each run's test images.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import maskmatch_cli
from maskmatch_cli.console import stderr
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.inference.batches import Inference
from maskmatch_cli.inference.inputs import find_images
from maskmatch_cli.inference.model import Model
from maskmatch_cli.inference.scores import error_rate
from maskmatch_cli.runs.folder import RunFolder
from maskmatch_cli.workflows.export import export

IMAGES, FOR_OTHERS, TURNS = 160, 48, 3


def session_of(run: Path, precision: str, scratch: str) -> tuple[onnxruntime.InferenceSession, Path]:
    export(run, path := Path(scratch, f"{precision}.onnx"), "onnx", precision, None)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contender
    return onnxruntime.InferenceSession(path, options), path


def normalised(model: Model, items) -> tuple[torch.Tensor, np.ndarray]:
    images = torch.stack([model.prepared(item) for item in items])
    return images, model.classifier.normalize(images / 255).contiguous().numpy()


def speed(run: Path, folder: Path) -> None:
    os.environ["NNCF_CI"] = os.environ["CI"] = "true"  # turns their usage statistics off
    import nncf
    import openvino

    model, exact, plain = (maskmatch_cli.load(run, "cpu", exact=one) for one in (False, True, False))
    plain.inference = Inference(plain.classifier, plain.hardware)
    items = list(find_images(folder, model.preprocessing))[:IMAGES]
    paths, (images, inputs) = [item.name for item in items], normalised(model, items[:FOR_OTHERS])
    contenders = {
        "predict": (len(paths), lambda: list(model.predict(paths))),
        "predict, without rejection": (len(paths), lambda: list(plain.predict(paths))),
        "predict --exact": (FOR_OTHERS, lambda: list(exact.predict(paths[:FOR_OTHERS]))),
        "embedding": (len(images), lambda: model.inference.descriptors(images)),
        "one image a call, from an array": (
            8,
            lambda: [next(model.predict(x.permute(1, 2, 0).numpy())) for x in images[:8]],
        ),
        "one image a call, forward pass alone": (8, lambda: [model.inference.answers(x[None]) for x in images[:8]]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        sessions = {precision: session_of(run, precision, scratch) for precision in ("fp32", "int8")}
        core = openvino.Core()
        graph = core.read_model(sessions["fp32"][1])
        graph.reshape([1, *inputs.shape[1:]])
    # NNCF cannot quantize the exported graph, so it gets the timm model alone, which has a little less to do.
    backbone = openvino.convert_model(
        model.classifier.backbone, example_input=torch.from_numpy(inputs[:1]), input=list(inputs[:1].shape)
    )
    calibration = nncf.Dataset(list(inputs[:4, None]))
    quantized = nncf.quantize(backbone, calibration, model_type=nncf.ModelType.TRANSFORMER, subset_size=4)
    for name, source in (("bf16", graph), ("int8", quantized)):
        settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        queue = openvino.AsyncInferQueue(core.compile_model(source, "CPU", settings))

        def call(queue=queue):
            for one in inputs:
                queue.start_async(one[None])
            queue.wait_all()

        contenders[f"OpenVINO {name}"] = len(inputs), call
    for name, (session, _) in sessions.items():
        contenders[f"onnxruntime {name}"] = (
            24,
            lambda s=session: [s.run(None, {"images": x[None]}) for x in inputs[:24]],
        )
    best = dict.fromkeys(contenders, 0.0)
    for _ in range(TURNS):
        for name, (count, call) in contenders.items():
            began = time.perf_counter()
            call()
            best[name] = max(best[name], count / (time.perf_counter() - began))
    for name, rate in best.items():
        print(f"{name}: {rate:.1f} images a second")


def test_images(run: Path, model: Model) -> tuple[torch.Tensor, np.ndarray, dict]:
    arrays, recipe = RunFolder(run).read_diagnostics(), model.checkpoint.recipe
    table = build_catalog(recipe.data, recipe.seed).images
    return *normalised(model, (table.items[table.row_of(name)] for name in arrays["test_paths"])), arrays


def agreement(run: Path) -> None:
    model, exact = (maskmatch_cli.load(run, "cpu", exact=one) for one in (False, True))
    images = test_images(run, model)[0]
    ours, theirs = model.inference.answers(images), exact.inference.answers(images)
    same = (ours.logits.argmax(1) == theirs.logits.argmax(1)) & (ours.unknown == theirs.unknown)
    again = (ours.logits - theirs.logits).abs().amax(1) < 1e-3
    print(f"{run}: {same.sum()} of {len(same)} labels and statuses as fp32; {again.sum()} were run again", flush=True)


def exported(run: Path) -> None:
    _, inputs, arrays = test_images(run, maskmatch_cli.load(run, "cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("fp32", "int8"):
            session, path = session_of(run, precision, scratch)
            began = time.perf_counter()
            logits = np.concatenate([session.run(["logits"], {"images": one[None]})[0] for one in inputs])
            rate = len(inputs) / (time.perf_counter() - began)
            print(
                f"{run}, {precision}: {error_rate(logits, arrays['test_labels']):.2f}% of {len(inputs)}, "
                f"{rate:.1f} images a second, {path.stat().st_size / 1e6:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    stderr.quiet = True
    what, *paths = sys.argv[1], *map(Path, sys.argv[2:])
    if what == "speed":
        speed(*paths)
    for path in paths if what != "speed" else ():
        {"agreement": agreement, "export": exported}[what](path)
