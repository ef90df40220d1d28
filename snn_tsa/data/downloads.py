"""Hash-checked downloads into a cache."""

import os
import sys
from pathlib import Path

from snn_tsa.errors import SnnTsaError


def fetch(url: str, sha256: str, *, notice: str = "") -> Path:
    """Return the cached copy of `url`, downloading it first if it is missing or damaged.

    The cache is the user's cache folder, or the one that `SNN_TSA_CACHE` names. `notice` goes to standard
    error before a download.
    """
    import pooch

    def download(source: str, target: str, owner: None) -> None:
        print(f"{notice}\nDownloading {source}".strip(), file=sys.stderr)
        pooch.HTTPDownloader(timeout=30)(source, target, owner)

    cache = os.environ.get("SNN_TSA_CACHE") or pooch.os_cache("snn_tsa")
    level = pooch.get_logger().level
    pooch.get_logger().setLevel("WARNING")
    advice = "Get it another way, and pass the folder that holds it: as folder= or data=, or as --data to a command."
    try:
        return Path(pooch.retrieve(url, sha256, sha256[:16] + Path(url).suffix, cache, downloader=download))
    except OSError as error:
        raise SnnTsaError(f"Could not download {url} ({type(error).__name__}). {advice}") from error
    except ValueError as error:
        raise SnnTsaError(f"{url} is not the expected file: its SHA-256 differs. {advice}") from error
    finally:
        pooch.get_logger().setLevel(level)
