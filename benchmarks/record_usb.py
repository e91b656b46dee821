"""Records semilearn 0.3.2's losses on the runs of tests/parity.py, as tests/fixtures/usb_losses.json.

python benchmarks/record_usb.py
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from maskmatch_cli.methods.parts.mixing import QUANTILES

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))
import parity  # noqa: E402


def for_usb(name):
    method, batches = parity.case(name)
    for batch in (batch for batch in batches if "share" in batch):
        batch["quantile"] = ((batch["share"][0] * QUANTILES).floor() + 0.5) / QUANTILES
    averages = {key: value for key, value in method.settings if key in ("momentum", "ema")}
    return {
        "weights": {key: parameter.data for key, parameter in method.named_parameters()},
        "batches": batches,
        "labels": method.task.labels,
        "mean": method.classifier.mean,
        "std": method.classifier.std,
        "changed": parity.SETTINGS[name] | averages,
        "dash_start": parity.DASH_START,
        "run": {
            "num_train_iter": parity.TOTAL_STEPS,
            "num_warmup_iter": 2,
            "epoch": parity.EPOCHS,
            "batch_size": parity.BATCH,
            "lr": parity.LR,
            "lb_dest_len": len(method.task.labels),
            "ulb_dest_len": method.task.pool,
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.save({name: for_usb(name) for name in parity.SETTINGS}, cases := Path(scratch, "cases.pt"))
        subprocess.run([sys.executable, HERE / "usb/losses.py", cases, parity.FIXTURE], check=True)
    for name, theirs in json.loads(parity.FIXTURE.read_text()).items():
        ours = list(parity.our_steps(name))
        gap = max(abs(step[key] - value) for key in theirs for step, value in zip(ours, theirs[key], strict=True))
        print(f"{name}: largest difference {gap:.1e}")
