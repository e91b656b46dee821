"""One rank of a command, with small batches. It counts the images that it decodes and embeds."""

import atexit
import json
import os
from collections import Counter
from pathlib import Path

from maskmatch_cli.cli import main
from maskmatch_cli.data import reading
from maskmatch_cli.inference import batches

counts, decode, descriptors = Counter(), reading.decode, batches.Inference.descriptors
reading.decode = lambda *arguments: counts.update(decoded=1) or decode(*arguments)
batches.Inference.descriptors = lambda own, images: counts.update(embedded=len(images)) or descriptors(own, images)
reading._ITEMS_A_RANK, batches._PIXELS_A_BATCH["cpu"] = 16, 4 * 64**2
atexit.register(lambda: Path(f"share{os.environ['RANK']}.json").write_text(json.dumps(counts)))
main()
