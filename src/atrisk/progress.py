"""Progress displays on standard error, for a terminal or a notebook."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_DEFAULT_DELAY_SECONDS = 2.0
_REFRESH_SECONDS = 0.25
# tqdm shows nothing in a terminal that reports a size of 0, as a container's can.
_TQDM_OPTIONS: dict[str, Any] = {"leave": False, "ncols": 79, "nrows": 24}


@dataclass
class _ProgressStatus:
    """The text that follows the title and elapsed time of a progress line."""

    text: str = ""


_active_status: ContextVar[_ProgressStatus | None] = ContextVar("active_status", default=None)


def is_interactive() -> bool:
    """Return whether the process runs in a notebook or has a terminal as stderr."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def show_progress(title: str, delay_seconds: float = _DEFAULT_DELAY_SECONDS) -> Iterator[None]:
    """Show `title`, the elapsed time and the latest status, once `delay_seconds` have passed.

    The line is erased at the end. Only the outermost call on the main thread of an interactive
    process shows one. It is also a decorator.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if _active_status.get() is not None or not (is_main_thread and is_interactive()):
        yield
        return
    from tqdm import tqdm

    status = _ProgressStatus()
    is_finished = threading.Event()
    line_format = "{desc} [{elapsed}{postfix}]"
    with tqdm(desc=title, bar_format=line_format, delay=delay_seconds, **_TQDM_OPTIONS) as line:

        def refresh_line() -> None:
            while not is_finished.wait(_REFRESH_SECONDS):
                line.set_postfix_str(status.text, refresh=False)
                line.update()

        refresh_thread = threading.Thread(target=refresh_line, daemon=True)
        refresh_thread.start()
        try:
            with _active_status.set(status):
                yield
        finally:
            is_finished.set()
            refresh_thread.join()


def report_status(text: str) -> None:
    """Show `text` in the progress line of the enclosing `show_progress`, if there is one."""
    if (status := _active_status.get()) is not None:
        status.text = text


def track_progress[T](items: Iterable[T], title: str, item_count: int) -> Iterable[T]:
    """Yield the `item_count` `items`, with a progress bar labelled `title`."""
    from tqdm import tqdm

    return tqdm(items, title, item_count, **_TQDM_OPTIONS)
