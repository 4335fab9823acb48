"""Where a repository's files come from. No source is trusted, and none can make a robot wait."""

import os
import queue
import ssl
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tuf.api.exceptions import DownloadHTTPError
from tuf.ngclient.urllib3_fetcher import Urllib3Fetcher

from ..files import opened
from ..link.keys import own_keys
from ..link.messages import File, Get, Refused
from ..link.pairing import required_workstation
from ..paths import home_dir

WORKSTATION = "workstation"
PATIENCE_S = 15.0  # for one file, and more for a large one
SLOWEST_BYTES_PER_S = 16_000

# A file's content, which may end once it is past this many bytes. None if there is no such file.
Read = Callable[[str, int], bytes | None]

_downloading = threading.BoundedSemaphore(4)  # threads that a server can keep waiting


class Source:
    def __init__(self, name: str, read: Read) -> None:
        self.name, self._read = name, read
        self.received_bytes = 0

    def get(self, path: str, max_bytes: int) -> bytes | None:
        content = self._read(path, max_bytes)
        self.received_bytes += len(content or b"")
        if len(content or b"") > max_bytes:
            raise Refused(
                "endless",
                f"{path} from {self.name} is too long: it goes on past {max_bytes:,} bytes",
                "it was altered; copy the repository again, or pull from another place",
            )
        return content

    def lacks(self, path: str) -> Refused:
        return Refused(
            "missing",
            f"{self.name} lacks {path}",
            "name a whole copy of a repository that firstsight ota publish has written to",
        )


@contextmanager
def open_source(text: str) -> Iterator[Source]:
    """A folder, a file:, http: or https: URL, or the paired workstation."""
    scheme = text.partition(":")[0].lower()
    if text == WORKSTATION:
        with required_workstation(home_dir()).connected(own_keys(home_dir())) as connection:
            yield Source(text, lambda path, _: connection.ask(Get(path), File).content)
    elif scheme in ("http", "https"):
        yield Source(text, partial(_download, Urllib3Fetcher(10, 2**14), text.rstrip("/")))
    else:
        folder = Path(url2pathname(urlsplit(text).path) if scheme == "file" else text)
        if not (text and folder.is_dir()):
            raise Refused(
                "missing",
                f"there is no folder {text!r}",
                f"give a repository's folder, its http or https URL, or the word {WORKSTATION}",
            )
        yield Source(str(folder.absolute()), partial(read_file, folder))


def read_file(folder: Path, path: str, max_bytes: int) -> bytes | None:
    """Only a plain file within the folder: a pipe would block, and a link could lead anywhere."""
    try:
        real = Path(os.path.realpath(folder / path))
        if real.is_relative_to(folder.resolve()):
            with opened(real, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    with os.fdopen(descriptor, "rb", closefd=False) as file:
                        return file.read(max_bytes + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    raise Refused(
        "not_a_file",
        f"{folder / path} is no plain file, or leads out of the repository",
        "copy the repository again",
    )


def _download(fetcher: Urllib3Fetcher, base_url: str, path: str, max_bytes: int) -> bytes | None:
    """On a thread, since a socket's time-out starts anew with every byte that trickles in."""
    outcome: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()
    is_abandoned = threading.Event()

    def receive() -> None:
        content = bytearray()
        try:
            for part in fetcher.fetch(f"{base_url}/{path}"):
                content += part
                if len(content) > max_bytes or is_abandoned.is_set():
                    break
            outcome.put(bytes(content))
        except Exception as error:  # urllib3, ssl and http.client have no common base
            outcome.put(error)
        finally:
            _downloading.release()

    patience_s, fix = PATIENCE_S + max_bytes / SLOWEST_BYTES_PER_S, "check the URL and the network"
    if not _downloading.acquire(blocking=False):
        raise Refused("slow", "earlier downloads still hang", f"{fix}, or restart the service")
    threading.Thread(target=receive, name="download", daemon=True).start()
    try:
        result = outcome.get(timeout=patience_s)
    except queue.Empty:
        is_abandoned.set()
        cause = f"{base_url} is too slow: {path} did not come within {patience_s:.0f} s"
        raise Refused("slow", cause, fix) from None
    if isinstance(result, bytes):
        return result
    if isinstance(result, DownloadHTTPError) and result.status_code in (403, 404):
        return None
    fault = result.__cause__ or result
    reason = getattr(fault, "reason", fault)
    cause = f"{base_url} does not deliver {path} ({reason})"
    # urllib3 has the certificate's error as its own one's argument.
    for inner in getattr(reason, "args", ()):
        if isinstance(inner, ssl.SSLCertVerificationError):
            cause = f"the certificate of {base_url} is not trusted ({inner.verify_message})"
            fix = "check the URL and the clock, or name its authority's PEM file in SSL_CERT_FILE"
    raise Refused("unreachable", cause, fix) from result
