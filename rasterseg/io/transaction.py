"""Put outputs in place whole or not at all.

Unfinished work lives in a folder `OUTPUT.partial` beside the output, so that the last step is
a rename within one file system. One run at a time holds the folder's lock.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from rasterseg.errors import InputError, Unfinished, redacted
from rasterseg.io.digests import is_among, labels_behind
from rasterseg.io.sources import companions, opened

PathLike = str | os.PathLike[str]
RASTER_SUFFIXES = (".tif", ".tiff", ".zarr")
_SIDECARS = (".aux.xml", ".ovr", ".msk", ".vat.dbf", "-wal", "-shm")
_ZARR_GROUP = (".zgroup", "zarr.json")
_ZARR_METADATA = (*_ZARR_GROUP, ".zarray", ".zattrs", ".zmetadata", "pam.aux.xml")
_NOTE = "unfinished.txt"
_STAGED = "staged"
_SET_ASIDE = "replaced-store"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_claimed: ContextVar[frozenset[Path]] = ContextVar("claimed", default=frozenset())


def is_zarr(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".zarr"


def exists(path: PathLike) -> bool:
    """As `Path.exists`, but a path that cannot be looked at raises, and is not taken for free."""
    try:
        os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def work_folder(path: PathLike) -> Path:
    """Where unfinished work on an output is kept. `claim` makes and removes it."""
    path = Path(path)
    return path.parent.resolve() / f"{path.name}.partial"


def check_targets(
    paths: Iterable[PathLike],
    inputs: Iterable[PathLike] = (),
    overwrite: bool = False,
    *,
    folder: PathLike | None = None,
) -> None:
    """Raise `InputError` unless every output may be written. `folder` need not exist yet.

    An input is never replaced, under any name.
    """
    sources = files_behind(inputs)
    labels = {d for source in sources for d in labels_behind(source)} if overwrite else set()
    seen = set()
    for given in paths:
        path = _local(given)
        if (real := os.path.realpath(path)) in seen:
            raise InputError(path, "is named for two outputs", "give each its own name")
        seen.add(real)
        with _reporting(path):
            _check_inputs(path, sources)
            if is_among(path, labels):
                raise InputError(
                    path, "holds the labels that trained the model", "use another name"
                )
            if exists(path.parent) or folder is None or not path.is_relative_to(folder):
                _check_place(path, overwrite)


def check_raster_names(paths: Iterable[PathLike]) -> None:
    for path in map(_local, paths):
        if path.suffix.lower() not in RASTER_SUFFIXES:
            raise InputError(path, "a raster's name must end in .tif, .tiff or .zarr")


def _local(output: PathLike) -> Path:
    if "://" in redacted(output) or str(output).startswith("/vsi"):
        raise InputError(None, "an output cannot be a URL", "write a local file and upload it")
    return Path(output)


def files_behind(inputs: Iterable[PathLike]) -> list[Path]:
    """The local files and folders that some inputs are read from, through any depth of VRTs."""
    found: dict[Path, None] = {}
    waiting = [os.fspath(source) for source in inputs]
    while waiting:
        name = waiting.pop()
        if not os.path.exists(name):  # as in file://a.tif, ZARR:"a.zarr":/red or ~/a.tif
            name = os.path.expanduser(re.sub(r'^file://|^\w+:"(.+)".*', r"\1", name))
        if os.path.exists(name) and (real := Path(os.path.realpath(name))) not in found:
            found[real] = None
            waiting += companions(name)
    return list(found)


def _is_foreign_raster(path: Path) -> bool:
    if path.suffix.lower() in RASTER_SUFFIXES and path.is_file():
        with suppress(InputError), opened(str(path)) as raster:
            return "RASTERSEG_VERSION" not in raster.tags()
    return False


def _check_inputs(path: Path, sources: list[Path]) -> None:
    real = Path(os.path.realpath(path))
    for source in sources:
        if exists(path) and path.samefile(source):
            raise InputError(path, "is an input, which is never overwritten", "use another name")
        if source.is_relative_to(real) or source.is_relative_to(work_folder(path)):
            raise InputError(path, f"writing it would remove the input {source}", "rename it")
        # A product's folder may take a map, but not in place of one of its own rasters.
        if real.is_relative_to(source) and (_is_store(source) or _is_foreign_raster(real)):
            raise InputError(path, f"lies inside the input {source}", "write it elsewhere")


def _check_place(path: Path, overwrite: bool) -> None:
    if not exists(path.parent):
        raise InputError(path, f"the folder {path.parent} does not exist", "create it first")
    if not path.parent.is_dir():
        raise InputError(path.parent, "is not a folder", "use another name")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(path, f"the folder {path.parent} is not writable", "write elsewhere")
    if exists(path):
        if is_zarr(path) and not _is_store(path):
            raise InputError(path, "exists and is not just a Zarr store", "use another name")
        if not is_zarr(path) and not path.is_file():
            raise InputError(path, "is a folder or a device", "give the name of a file")
        if not overwrite:
            raise InputError(path, "already exists", "use `overwrite=True` to replace it")
    folder = work_folder(path)
    is_foreign = exists(folder) and not exists(folder / _NOTE)
    if is_foreign and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(folder, "is in the way and was not made by rasterseg", "move it")


def _is_store(folder: Path) -> bool:
    """Whether a folder is a Zarr group that holds nothing but arrays and groups."""
    return any((folder / name).is_file() for name in _ZARR_GROUP) and all(
        entry.name in _ZARR_METADATA or any((entry / name).is_file() for name in _ZARR_METADATA)
        for entry in folder.iterdir()
    )


@contextmanager
def claim(*paths: PathLike) -> Iterator[None]:
    """Make and lock the work folders of some outputs for the length of the block.

    They are removed on success and on bad input, and kept when the run is interrupted, fails
    or fills the disk. A mistake in the next command does not cost the work that was kept.
    Claims nest: the outermost one on a path does the removing.
    """
    with ExitStack() as stack:
        for path in paths:
            if work_folder(path) not in _claimed.get():
                stack.enter_context(_holding(Path(path)))
        with _reporting(*paths, only=_NO_ROOM):
            yield


@contextmanager
def _holding(path: Path) -> Iterator[None]:
    folder = work_folder(path)
    lock = FileLock(folder / "lock", timeout=0)
    with _reporting(path):
        folder.mkdir(exist_ok=True)
        (folder / _NOTE).write_text("Run the same command again to finish, or delete this folder.")
        try:
            lock.acquire()
        except Timeout:
            raise Unfinished(path, "another run is writing it", "wait for it to end") from None
    token = _claimed.set(_claimed.get() | {folder})
    keep = False
    inherited = bool(_work_in(folder))
    try:
        _restore(path)
        yield
    except BaseException as error:
        keep = inherited or isinstance(error, Unfinished) or not isinstance(error, InputError)
        raise
    finally:
        _claimed.reset(token)
        _restore(path)
        if not keep:
            # The note goes last, so that a folder left half emptied is still known to be ours.
            for entry in _work_in(folder):
                discard(entry)
        lock.release()
        if not keep:
            with suppress(Timeout), lock:  # The next run may have it already.
                shutil.rmtree(folder, ignore_errors=True)


def _work_in(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry.name not in ("lock", _NOTE)]


def _restore(path: Path) -> None:
    """Bring back a store that was set aside by a run stopped between its two renames."""
    aside = work_folder(path) / _SET_ASIDE
    if exists(aside) and not os.path.lexists(path):
        aside.rename(path)


def discard(path: Path) -> None:
    """Delete a file or folder of unfinished work, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _reporting(*paths: PathLike, only: tuple[int, ...] | None = None) -> Iterator[None]:
    """Turn the system's refusals into one line."""
    try:
        yield
    except OSError as error:
        if only is not None and error.errno not in only:
            raise
        names = ", ".join(map(str, paths))
        if error.errno in _NO_ROOM:
            remedy = "make room and run the same command again to continue"
            raise Unfinished(names, os.strerror(error.errno), remedy) from error
        raise Unfinished(names, f"cannot be written: {error.strerror or error}") from error


def staging_path(path: PathLike) -> Path:
    """A fresh name in a claimed work folder, for the file that will become `path`."""
    staged = work_folder(path) / _STAGED
    discard(staged)
    staged.mkdir()
    return staged / Path(path).name


def publish(staged: Mapping[Path, Path]) -> None:
    """Rename finished files or stores, given as {output: staged}, along with their sidecars."""
    for path, source in staged.items():
        if not source.is_dir():
            # Network file systems may report a full disk only now.
            with _reporting(path), source.open("rb+") as file:
                os.fsync(file.fileno())
    for path, source in staged.items():
        with _reporting(path):
            for suffix in _SIDECARS:
                Path(f"{path}{suffix}").unlink(missing_ok=True)
                if os.path.exists(f"{source}{suffix}"):
                    os.replace(f"{source}{suffix}", f"{path}{suffix}")
            if source.is_dir() and os.path.lexists(path):
                aside = work_folder(path) / _SET_ASIDE
                discard(aside)
                path.rename(aside)
            source.replace(path)


def make_folders(folders: Iterable[Path]) -> None:
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(folder, f"cannot be made a folder: {error.strerror}") from None


class Transaction:
    """Named outputs that appear together. `transaction[name]` is where to write one meanwhile."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.paths = paths
        self.staged: dict[str, Path] = {}

    def __getitem__(self, name: str) -> Path:
        if name not in self.staged:
            self.staged[name] = staging_path(self.paths[name])
        return self.staged[name]


@contextmanager
def transaction(
    paths: Mapping[str, PathLike],
    inputs: Sequence[PathLike] = (),
    overwrite: bool = False,
    folder: PathLike | None = None,
    claimed: Sequence[PathLike] = (),
) -> Iterator[Transaction]:
    """Check and claim some outputs, and put them in place if the block succeeds.

    `folder` is made with any subfolders that the outputs need, and removed if it stays empty.
    `claimed` are claimed in place of the outputs, for a job that stages those in its own way.
    """
    check_targets(paths.values(), inputs, overwrite, folder=folder)
    outputs = Transaction({name: Path(path) for name, path in paths.items()})
    missing = {path.parent for path in outputs.paths.values() if not exists(path.parent)}
    make_folders(missing)
    try:
        with claim(*claimed or outputs.paths.values()):
            check_targets(paths.values(), inputs, overwrite)  # Another run may just have ended.
            yield outputs
            publish({path: outputs.staged[name] for name, path in outputs.paths.items()})
    finally:
        for made in sorted(missing, reverse=True):
            with suppress(OSError):
                made.rmdir()


@contextmanager
def atomic_file(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path of the same name, which becomes `path` if the block succeeds."""
    with transaction({"file": path}, overwrite=overwrite) as outputs:
        yield outputs["file"]


def in_folder(folder: PathLike, files: Mapping[str, str]) -> dict[str, PathLike]:
    """The paths of named files. Unlike pathlib, this keeps a URL's slashes for the check."""
    return {name: os.path.join(folder, file) for name, file in files.items()}
