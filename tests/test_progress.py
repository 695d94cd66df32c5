"""Progress is shown only for long work, and leaves no thread behind."""

import threading
import time

import pytest

from fsfir.utils import progress


def test_short_work_prints_nothing(capsys):
    thread_count = threading.active_count()
    with pytest.raises(KeyError), progress.show_elapsed_time("fit"):
        raise KeyError
    assert capsys.readouterr().err == ""
    assert threading.active_count() <= thread_count


def test_only_the_outermost_call_shows_its_elapsed_time(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0.0)
    output = ""
    with progress.show_elapsed_time("outer"), progress.show_elapsed_time("inner"):
        for _ in range(1000):
            output += capsys.readouterr().err
            if output:
                break
            time.sleep(0.01)
    assert "outer: 0 s" in output
    assert "inner" not in output + capsys.readouterr().err
