"""Seconds from having imported torch to the first training step. Takes `maskmatch train`'s arguments.

python benchmarks/first_step.py EUROSAT_RGB_FOLDER --set data.labels_per_class=2 --set warm_start.enabled=false
"""

import signal
import sys
import time

import torch  # noqa: F401

if __name__ == "__main__":
    began = time.perf_counter()
    from maskmatch_cli.cli import main
    from maskmatch_cli.engine.learner import Learner

    step = Learner.step

    def first_step(*arguments):
        print(f"First step after {time.perf_counter() - began:.2f} s")
        signal.raise_signal(signal.SIGINT)  # saves and stops, so that running this again times a resume
        step(*arguments)

    Learner.step = first_step
    sys.argv.insert(1, "train")
    main()
