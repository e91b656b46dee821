"""SIGKILL at seeded random moments, from the download to the last checkpoint. Every run must end as an unharmed one.

python benchmarks/kills.py [COUNT]
"""

import io
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import timm
import torch
from common import TINY_MODEL, settings
from PIL import Image

import maskmatch_cli.workflows.train  # noqa: F401  (loaded before the forks, so that no kill is spent on imports)
from maskmatch_cli.cli import main

fork = multiprocessing.get_context("fork")


class SlowWeights(BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(self.server.content) - start))
        self.end_headers()
        for offset in range(start, len(self.server.content), 2**16):
            self.wfile.write(self.server.content[offset : offset + 2**16])
            time.sleep(0.02)


def serve(server):
    sys.stderr = io.StringIO()
    torch.save(timm.create_model("test_vit", img_size=32).state_dict(), file := io.BytesIO())
    server.content = file.getvalue()
    server.serve_forever()


def train(url):
    steps = {"warm_start.steps": 20, "train.steps": 30, "train.checkpoint_every": 3, "train.eval_every": 10}
    sys.argv = ["maskmatch", "train", "images", "--out", "run", *settings(TINY_MODEL | steps | {"model.weights": url})]
    sys.stdout = sys.stderr = io.StringIO()
    main()


def phase():
    """What the files say that the killed process was doing."""
    signs = {
        "writing a checkpoint": "run/.ckpt.pt.partial", "training": "run/metrics.jsonl",
        "warm start": "cache/embeddings", "download": "cache/downloads", "ingest": "cache/images",
    }  # fmt: skip
    return next((name for name, path in signs.items() if Path(path).exists()), "start")


def ending():
    records = [json.loads(line) | {"seconds": 0} for line in Path("run/metrics.jsonl").read_text().splitlines()]
    weights = [tensor.numpy().tobytes() for tensor in torch.load("run/ckpt.pt")["model"].values()]
    shutil.rmtree("run"), shutil.rmtree("cache")
    return records, weights


def attempt(url, seconds=None):
    """Whether the run ended by itself."""
    (process := fork.Process(target=train, args=(url,))).start()
    process.join(seconds)
    process.kill(), process.join()
    assert process.exitcode in (0, -9), f"a resume failed with exit code {process.exitcode}"
    return process.exitcode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["MASKMATCH_CACHE"] = "cache"
        pixels, folders = np.random.default_rng(0), ["a", "b", "test/a", "test/b"] * 5 + ["unlabeled"] * 1500
        for index, folder in enumerate(folders):
            Path("images", folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.integers(256, size=(96, 96, 3), dtype=np.uint8)).save(f"images/{folder}/{index}.png")
        server = HTTPServer(("127.0.0.1", 0), SlowWeights)
        fork.Process(target=serve, args=(server,), daemon=True).start()
        url, began = f"http://127.0.0.1:{server.server_port}/weights.pth", time.monotonic()
        attempt(url)
        whole, expected = time.monotonic() - began, ending()
        moments, kills, runs, wanted = random.Random(0), Counter(), 0, int(sys.argv[1]) if sys.argv[1:] else 50
        while kills.total() < wanted:
            while not attempt(url, moments.uniform(0, whole / 2) if kills.total() < wanted else None):
                kills[phase()] += 1
            assert ending() == expected, "a killed run ended differently"
            runs += 1
        print(f"{kills.total()} kills in {runs} runs, each with the unharmed run's weights and log: {dict(kills)}")
