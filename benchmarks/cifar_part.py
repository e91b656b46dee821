"""A copy of CIFAR-100 with all test images and 100 random training images of each class, for slow machines.

    python benchmarks/cifar_part.py CIFAR DATA

CIFAR has class folders in train/ and test/. Then set MASKMATCH_DATA to DATA.
"""

import random
import shutil
import sys
from pathlib import Path

IMAGES_A_CLASS = 100

if __name__ == "__main__":
    whole, part, generator = Path(sys.argv[1]), Path(sys.argv[2], "cifar100"), random.Random(0)
    shutil.copytree(whole / "test", part / "test")
    for folder in sorted((whole / "train").iterdir()):
        (copy := part / "train" / folder.name).mkdir(parents=True)
        # File names begin with the kind of thing, so a class's first files would show only some of its kinds.
        for path in generator.sample(sorted(folder.iterdir()), IMAGES_A_CLASS):
            shutil.copy(path, copy)
