"""Progress on the standard error stream, for work that takes more than a few seconds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Lock, Thread
from typing import TypeVar

from tqdm import tqdm

from fsfir.utils.parallel import map_in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

PROGRESS_DELAY_SECONDS = 3.0
REFRESH_SECONDS = 1.0

_elapsed_time_lock = Lock()  # held by the one call that shows its elapsed time


def create_progress_bar(total: int, description: str) -> tqdm:
    return tqdm(
        total=total,
        desc=description,
        delay=PROGRESS_DELAY_SECONDS,
        mininterval=REFRESH_SECONDS,
        leave=False,
    )


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result]:
    """Run `map_in_threads` with a progress bar."""
    with create_progress_bar(len(items), description) as bar:

        def process_item(item: Item) -> Result:
            result = function(item)
            with bar.get_lock():
                bar.update()
            return result

        return map_in_threads(process_item, items)


@contextmanager
def show_elapsed_time(description: str) -> Iterator[None]:
    """Count the seconds of a search, whose length is unknown. Nested calls show nothing."""
    if not _elapsed_time_lock.acquire(blocking=False):
        yield
        return
    is_finished = Event()

    def count_seconds() -> None:
        if is_finished.wait(PROGRESS_DELAY_SECONDS):
            return
        with tqdm(
            desc=description,
            bar_format="{desc}: {n:.0f} s",
            leave=False,
            mininterval=0,
            initial=PROGRESS_DELAY_SECONDS,
        ) as bar:
            while not is_finished.wait(REFRESH_SECONDS):
                bar.update(REFRESH_SECONDS)

    counter = Thread(target=count_seconds, daemon=True)
    try:
        counter.start()
        yield
    finally:
        is_finished.set()
        _elapsed_time_lock.release()
        counter.join()
