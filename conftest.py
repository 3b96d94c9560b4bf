"""The examples in docstrings run among the demo's files, with the public names at hand."""

import shutil

import numpy as np
import pytest

import rasterseg
from rasterseg.cli.main import run


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert run(["demo", str(folder), "--quiet"]) == 0
    return folder


@pytest.fixture(autouse=True)
def among_the_demos_files(request):
    if isinstance(request.node, pytest.DoctestItem):
        demo, temporary = map(request.getfixturevalue, ("demo_folder", "tmp_path"))
        request.getfixturevalue("monkeypatch").chdir(shutil.copytree(demo, temporary / "demo"))
        names = request.getfixturevalue("doctest_namespace")
        names |= {name: getattr(rasterseg, name) for name in rasterseg.__all__}
        names |= {"np": np, "scene": rasterseg.open_scene("image.tif", dem="dem.tif")}
