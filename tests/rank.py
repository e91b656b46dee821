"""What test_ranks.py starts under torchrun: `train` with each given list of arguments, and a mishap on rank 1."""

import json
import os
import signal
import sys
from contextlib import suppress

import pytest
import torch
from helpers import at_step

from maskmatch_cli.cli import main
from maskmatch_cli.engine.loop import Loop

RANK = os.environ["RANK"]
MISHAPS = {"signal": lambda _: signal.raise_signal(signal.SIGUSR1), "crash": lambda _: os._exit(3)}

finish = Loop.finish


def finish_and_keep(loop):
    finish(loop)
    torch.save(loop.stage.method.state_dict(), f"{out}.rank{RANK}.pt")


Loop.finish = finish_and_keep
for out, mishap, arguments in json.loads(sys.argv[1]):
    with pytest.MonkeyPatch.context() as patch, suppress(SystemExit):
        if mishap and RANK == "1":
            at_step(patch, 7, MISHAPS[mishap])
        patch.setattr(sys, "argv", ["maskmatch", "train", "--out", out, *arguments])
        main()
