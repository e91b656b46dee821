"""Files from the network, fetched once into the cache."""

from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from maskmatch_cli.console import notice, progress
from maskmatch_cli.errors import UserError, first_line
from maskmatch_cli.files import cache_folder


class _Bar(ExitStack):
    """Our progress line behind the interface that pooch expects of tqdm."""

    total = 0
    _received = 0

    def update(self, size: int) -> None:
        if not self._received:
            self._advance = self.enter_context(progress("Downloading (kB)", self.total // 1000))
        self._received += size
        self._advance(self._received // 1000)

    def reset(self) -> None:
        pass


def download(url: str, checksum: str | None = None, *, advice: str) -> Path:
    """`advice` says what to do instead if it fails."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    folder = cache_folder("downloads")

    def fetch(url: str, output: str, owner: None) -> None:
        notice(f"Downloading {url}")
        with _Bar() as bar:
            pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=30)(url, output, owner)

    try:
        with FileLock(folder / "lock"):
            return Path(pooch.retrieve(url, checksum, path=folder, downloader=fetch))
    except (OSError, ValueError) as error:
        raise UserError(f"Could not download {url}: {first_line(error)}\n{advice}") from None
