import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rasterseg.errors import InputError
from rasterseg.io.transaction import atomic_file, check_targets, claim, work_folder
from rasterseg.io.write.journal import Journal


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in.tif", "in.zarr/.zgroup", "own.tif.partial/a", "mixed.zarr/.zgroup"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "mixed.zarr/thesis.txt").touch()
    for name in ("folder.tif", "folder.zarr"):
        os.mkdir(name)
    os.symlink("in.tif", "soft.tif")
    os.link("in.tif", "hard.tif")
    return tmp_path


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["in.tif"], "is an input"),
        (["soft.tif"], "is an input"),
        (["hard.tif"], "is an input"),
        (["in.zarr/a.tif"], "inside the input"),
        (["a.tif", "folder.tif/../a.tif"], "two outputs"),
        (["absent/a.tif"], "does not exist"),
        (["folder.tif"], "is a folder"),
        (["folder.zarr"], "not just a Zarr store"),
        (["mixed.zarr"], "not just a Zarr store"),
        (["own.tif"], "not made by rasterseg"),
        (["s3://user:secret@bucket/a.tif"], "^an output cannot be a URL"),
        (["a" * 300 + ".tif"], "cannot be written"),
        (["a" * 250 + ".tif"], "cannot be written"),  # Its work folder's name is too long.
        (["a" * 300 + "/a.tif"], "cannot be written"),
    ],
)
def test_unsuitable_targets_are_refused(folder, paths, message):
    with pytest.raises(InputError, match=message):
        check_targets(paths, ["in.tif", "in.zarr"], overwrite=True)


def test_an_unwritable_folder_is_refused(folder, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Modes do not bind root.
    with pytest.raises(InputError, match="not writable"):
        check_targets(["a.tif"])


def test_a_file_is_replaced_only_on_success(tmp_path):
    path = tmp_path / "model.json"
    with atomic_file(path) as temporary:
        temporary.write_text("first")
        assert not path.exists()
    with pytest.raises(InputError, match="bad"), atomic_file(path, overwrite=True) as temporary:
        temporary.write_text("second")
        raise InputError(None, "bad")
    assert path.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]


def test_a_second_run_is_refused_and_disturbs_nothing(tmp_path):
    path = tmp_path / "model.json"

    def run():
        with atomic_file(path) as temporary:
            temporary.write_text("done")

    with claim(path):
        (work_folder(path) / "checkpoint").touch()
        with ThreadPoolExecutor() as pool, pytest.raises(InputError, match="another run"):
            pool.submit(run).result()
        run()
        assert (work_folder(path) / "checkpoint").exists()
    assert list(tmp_path.iterdir()) == [path]


def test_a_journal_survives_any_tear_or_damage_in_its_last_record(tmp_path):
    path = tmp_path / "journal"
    with closing(Journal(path)) as journal:
        journal.append((0, 0), [b"ab", b"c"])
        first = path.stat().st_size
        journal.append((0, 1), [b"def"])
    whole = path.read_bytes()
    for at in range(first, len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(content)
            with closing(Journal(path)) as journal:
                assert list(journal.edges) == [(0, 0)]
                journal.append((0, 1), [b"def"])
            assert path.read_bytes() == whole
