"""Files from the network, fetched once into the cache. A broken download goes on where it ended."""

from pathlib import Path

from xxhash import xxh3_64_hexdigest

from maskmatch_cli.cache import cache_folder, cache_lock, is_intact, record_checksum
from maskmatch_cli.console import notice, progress
from maskmatch_cli.errors import UserError, first_line
from maskmatch_cli.files import is_full_disk

_HUB = "hf://"


def download(url: str, checksum: str | None = None, *, advice: str) -> Path:
    """`advice` says what to do instead if it fails."""
    if url.startswith(_HUB):
        return _from_hub(url, advice)
    import pooch

    pooch.get_logger().setLevel("ERROR")
    folder = cache_folder("downloads")
    path = folder / pooch.utils.unique_file_name(url)
    try:
        with cache_lock(folder / "lock", "downloading"):
            if not is_intact(path):
                if not checksum:  # with one, pooch checks a file that is there
                    path.unlink(missing_ok=True)
                pooch.retrieve(url, checksum, path.name, folder, downloader=_fetch)
                record_checksum(path)
            return path
    except (OSError, ValueError) as error:
        if is_full_disk(error):
            raise
        raise UserError(f"Could not download {url}: {first_line(error)}\n{advice}") from None


def _from_hub(url: str, advice: str) -> Path:
    """hf://OWNER/NAME/FILE, through Hugging Face's own cache, as timm's weights come."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        owner, name, file = url.removeprefix(_HUB).split("/", 2)
        if isinstance(cached := try_to_load_from_cache(f"{owner}/{name}", file), str):
            return Path(cached)
        notice(f"Downloading {url}")
        return Path(hf_hub_download(f"{owner}/{name}", file))
    except Exception as error:  # the hub's client has many kinds of error
        if is_full_disk(error):
            raise
        raise UserError(f"Could not download {url}: {first_line(error)}\n{advice}") from None


def _fetch(url: str, output: str, owner: None) -> None:
    """pooch's own downloader always starts from the first byte."""
    import requests

    def get(**headers: str) -> requests.Response:
        response = requests.get(url, headers={"Accept-Encoding": "identity"} | headers, stream=True, timeout=30)
        response.raise_for_status()
        return response

    notice(f"Downloading {url}")
    response = get()
    size = int(response.headers.get("Content-Length", 0))
    # Named by the file's version, so that the parts of two versions are never joined.
    version = [url, size, *(response.headers.get(key) for key in ("ETag", "Last-Modified"))]
    part = Path(output).with_name(f"{xxh3_64_hexdigest(ascii(version).encode())}.part")
    if part.exists() and 0 < (have := part.stat().st_size) < size:
        response.close()
        response = get(Range=f"bytes={have}-")
    with (
        response,
        part.open("ab" if response.status_code == 206 else "wb") as file,
        progress("Downloading (kB)", size // 1000, file.tell() // 1000) as advance,
    ):
        for chunk in response.iter_content(2**14):
            file.write(chunk)
            advance(file.tell() // 1000)
    part.replace(output)
