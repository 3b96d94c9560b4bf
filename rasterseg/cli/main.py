"""The `rasterseg` command. It alone may change the state of its process."""

import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Collection, Sequence

import click

from rasterseg import __version__
from rasterseg.chunked.allocator import keep_freed_memory
from rasterseg.cli.commands import COMMANDS
from rasterseg.errors import InputError


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rasterseg")
def rasterseg() -> None:
    """Spatially coherent class maps with probabilities, from satellite rasters of any size."""


class Messages(logging.Handler):
    """Prints the library's messages, with the options that they name as flags."""

    only: Collection[str] | None = None  # the keywords that are flags, if the others are TOML keys

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + self.with_flags(record.getMessage()), err=True)

    def with_flags(self, message: str) -> str:
        """Rewrite `shading='none'` as --shading none."""

        def flag(found: re.Match[str]) -> str:
            if self.only is not None and found[1] not in self.only:
                return "`file`" if found[1] == "model" else found[0].replace("=True", "=true")
            name = found[1].replace("_", "-")
            value = (found[2] or "").strip("'")
            return f"--{name}" if value in ("", "True") else f"--{name} {value}"

        return re.sub(r"`([a-z_]+)(?:=([^`]*))?`", flag, message)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command in this process, and return its exit status."""
    log = logging.getLogger("rasterseg")
    messages = Messages()
    level = log.level
    log.addHandler(messages)
    try:
        return rasterseg.main(arguments, "rasterseg", standalone_mode=False, obj=messages) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        return _fail(error.format_message(), 2)
    except InputError as error:
        return _fail(messages.with_flags(str(error)), 1)
    except MemoryError:
        return _fail("out of memory; lower --memory, --chunk or --workers", 1)
    except click.Abort:
        return _fail("interrupted; run the same command again to continue", 130)
    finally:
        log.removeHandler(messages)
        log.setLevel(level)


def main() -> None:
    """The console script."""
    # Dask supplies the threads. BLAS's own would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make a million objects that live to the end; collecting among them wastes 0.2 s.
    gc.set_threshold(200_000)
    keep_freed_memory()
    status = run()
    gc.freeze()
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    click.echo(f"Error: {' '.join(message.split())}", err=True)
    return status
