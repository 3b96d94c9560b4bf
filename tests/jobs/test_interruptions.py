"""The command, stopped by a signal and run again."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from support.labelled_files import patchwork, pixels

from rasterseg.cli.main import run
from rasterseg.learning import expectation

# The command, in a process that signals itself at the start of a certain call.
STOPPED = """
import itertools, os, pkgutil, sys
from rasterseg.cli.main import main

owner, name, count, number = sys.argv[1:5]
del sys.argv[1:5]
owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
original = getattr(owner, name)

def stopping(*args, **kwargs):
    if next(calls) == int(count):
        os.kill(os.getpid(), int(number))
    return original(*args, **kwargs)

setattr(owner, name, stopping)
main()
"""
IN_THIRD_ROUND = ["rasterseg.learning.expectation", "stream", "3"]
AT_SIXTH_CHUNK = ["rasterseg.io.write.journal:Journal", "append", "6"]
EARLIER = b"an earlier output"


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("case")
    image, _, _ = patchwork(folder, shape=(900, 1000))
    command = ["segment", image, "--classes", "3", "--fit-on", "all", "--em-rounds", "3"]
    command += ["--chunk", "256", "--overwrite"]
    assert run([*command, "-o", f"{folder}/map.tif"]) == 0
    return command, (folder / "map.tif").read_bytes()


@pytest.fixture
def rounds(monkeypatch):
    """The titles of the E-steps that this process computes."""
    titles, stream = [], expectation.stream
    monkeypatch.setattr(
        expectation, "stream", lambda *a, **k: titles.append(k["title"]) or stream(*a, **k)
    )
    return titles


def stop(command, where, number, output):
    output.write_bytes(EARLIER)
    arguments = [sys.executable, "-c", STOPPED, *where, str(int(number)), *command, "-o", output]
    ended = subprocess.run(arguments, capture_output=True, text=True)
    assert output.read_bytes() == EARLIER
    assert {path.name for path in output.parent.iterdir()} == {"map.tif", "map.tif.partial"}
    return ended


def test_sigterm_in_em_continues_from_the_last_round(case, tmp_path, rounds):
    (command, expected), output = case, tmp_path / "map.tif"
    ended = stop(command, IN_THIRD_ROUND, signal.SIGTERM, output)
    assert ended.returncode == 130
    assert ended.stderr.splitlines()[-1].startswith("Error: interrupted; run the same command")
    assert not list(tmp_path.rglob("*.npy"))
    assert run([*command, "-o", str(output), "--dem", "mistyped.tif"]) == 1
    other_chunks = ["512" if word == "256" else word for word in command]
    assert run([*other_chunks, "-o", str(output)]) == 0
    assert rounds == ["EM round 3 of 3"]
    assert output.read_bytes() == expected
    assert not list(tmp_path.glob("*.partial"))


def test_sigkill_while_writing_continues_from_the_finished_chunks(case, tmp_path, rounds, capsys):
    (command, expected), output = case, tmp_path / "map.tif"
    assert stop(command, AT_SIXTH_CHUNK, signal.SIGKILL, output).returncode == -signal.SIGKILL
    assert run([*command, "-o", str(output)]) == 0
    assert not rounds
    assert "continuing after 5 finished chunks" in capsys.readouterr().err
    assert output.read_bytes() == expected
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("change", ["input", "option"])
def test_work_is_not_continued_after_a_change(tmp_path, monkeypatch, rounds, change):
    image, _, _ = patchwork(tmp_path, shape=(900, 800))
    command = ["segment", image, "--classes", "3", "--fit-on", "all", "--em-rounds", "2"]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("rasterseg.io.transaction.publish", interrupt)
        assert run([*command, "-o", f"{tmp_path}/map.tif"]) == 130
    if change == "input":
        patchwork(tmp_path, shape=(900, 800), seed=1)
    else:
        command += ["--potts", "1.5"]
    rounds.clear()
    assert run([*command, "-o", f"{tmp_path}/map.tif"]) == 0
    assert len(rounds) == 2
    assert run([*command, "-o", f"{tmp_path}/fresh.tif"]) == 0
    assert np.array_equal(pixels(tmp_path / "map.tif"), pixels(tmp_path / "fresh.tif"))
