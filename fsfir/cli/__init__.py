"""The ``fsfir`` command. NumPy and scikit-fda are imported lazily, so that ``--help`` is fast."""

from __future__ import annotations

import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from fsfir.cli.arguments import build_parser
from fsfir.exceptions import RowsLeftOutWarning

_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default ``sys.argv[1:]``, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    options = build_parser().parse_args(argv)
    options.command_line = shlex.join(["fsfir", *argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that it cannot encode
    os.environ["MPLBACKEND"] = "agg"  # figures are written to files, so no display is needed
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RowsLeftOutWarning)  # duplicated by the notes
            warnings.showwarning = _print_warning
            import_module(f".{options.command}", __package__).run_command(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:  # as with `| head`; the flush at exit must not raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        print(f"fsfir: error: {_format_single_line(error)}", file=sys.stderr)
        return 1
    return 0


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"fsfir: warning: {_format_single_line(message)}", file=sys.stderr)


def _format_single_line(error: Exception | str) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).split()) or type(error).__name__
