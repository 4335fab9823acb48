"""Making the next items while this one is used."""

import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterable[Item], count: int, niceness: int = 0) -> Generator[Item, None, None]:
    """The same items and errors in the same order, made up to `count` early on another thread.

    Close the result before whatever the items come from. On Linux, `niceness` lowers that thread.
    """
    source = iter(items)
    worker = ThreadPoolExecutor(1, initializer=os.nice, initargs=(niceness,))
    try:
        made = deque(worker.submit(list, islice(source, 1)) for _ in range(count))
        while next_or_none := made.popleft().result():
            made.append(worker.submit(list, islice(source, 1)))
            yield next_or_none.pop()
    finally:
        worker.shutdown(cancel_futures=True)
