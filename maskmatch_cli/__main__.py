"""The `maskmatch` program."""

import atexit
import os
import sys
from contextlib import suppress


def run() -> None:
    """Ends without Python's teardown, which takes most of a second to free torch's objects."""
    status: object = None

    @atexit.register  # before the imports, so that it runs after every other exit handler
    def end_at_once() -> None:
        with suppress(OSError, AttributeError):  # a full or closed output is left to the teardown, which reports it
            sys.stdout.flush()
            sys.stderr.flush()
            if isinstance(status, int):
                os._exit(status)

    from maskmatch_cli.cli import main

    try:
        main()
    except SystemExit as ending:
        status = ending.code
        raise


if __name__ == "__main__":
    run()
