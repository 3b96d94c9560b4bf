"""Bytes that a server or a download left out are an error, never pixels."""

import os
import subprocess
import sys

import pytest
import rasterio.shutil
from numpy.testing import assert_array_equal
from support import failing_server
from support.input_files import noise, save

from rasterseg import InputError, open_scene, running
from rasterseg.io import remote
from rasterseg.io.archives import text_of

PIXELS = noise((3, 200, 300))


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "_RETRY_SECONDS", 0.01)
    save(tmp_path / "a.img", PIXELS, driver="ENVI")
    save(tmp_path / "a.tif", PIXELS, driver="COG", blocksize=128, compress="none")
    command = [sys.executable, failing_server.__file__, str(tmp_path)]
    with (
        open(tmp_path / "log", "w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.terminate()


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
def test_envi_is_read_from_a_server(tmp_path, address, interleave):
    path = save(tmp_path / "b.img", PIXELS.byteswap(), driver="ENVI", interleave=interleave)
    path.write_bytes(b"7 bytes" + path.read_bytes())
    header = path.with_suffix(".hdr")
    text = header.read_text().replace("order = 0", "order = 1").replace("offset = 0", "offset = 7")
    header.write_text(text)
    path.with_suffix(".img.aux.xml").unlink(missing_ok=True)
    with running(chunk=128):
        assert_array_equal(open_scene(f"{address}/ok/b.img", bands=[3, 1]), PIXELS[[2, 0]])


@pytest.mark.parametrize("name", ["a.img", "a.tif"])
@pytest.mark.parametrize("fault", ["403", "416", "short", "cut"])
def test_a_refused_range_or_a_short_body_is_an_error(address, fault, name):
    with pytest.raises(InputError, match=name):
        open_scene(f"{address}/{fault}/{name}", nodata="none").compute()


@pytest.mark.parametrize("name", ["a.img", "a.tif"])
@pytest.mark.parametrize("fault", ["down", "no-get", "500"])
def test_a_server_that_keeps_failing_is_given_up(tmp_path, address, fault, name):
    with pytest.raises(InputError, match="keeps answering 500"):
        open_scene(f"{address}/{fault}/{name}").compute()
    assert (tmp_path / "log").read_text().count('" 500') <= 30  # six to a round of retries


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("fault", ["ok", "403", "short"])
def test_envi_on_a_server_behind_a_vrt(tmp_path, address, fault, nested):
    path = inner = tmp_path / "a.vrt"
    rasterio.shutil.copy(tmp_path / "a.img", inner, "VRT")
    text = inner.read_text()
    inner.write_text(text.replace('"1">a.img', f'"0">/vsicurl/{address}/{fault}/a.img'))
    if nested:
        (path := tmp_path / "b.vrt").write_text(text.replace("a.img", "a.vrt"))
    with running(chunk=128):
        if fault == "ok":
            assert_array_equal(open_scene(path), PIXELS)
        else:
            with pytest.raises(InputError, match="a.img"):
                open_scene(path, nodata="none").compute()


def test_a_file_that_is_truncated_on_the_server(tmp_path, address):
    os.truncate(tmp_path / "a.img", 300_000)
    with pytest.raises(InputError, match="is truncated"):
        open_scene(f"{address}/ok/a.img")


def test_metadata_is_fetched(tmp_path, address):
    (tmp_path / "MTL.txt").write_text("SUN = 1")
    assert text_of([f"{address}/ok/MTL.txt"]) == "SUN = 1"
    with pytest.raises(InputError, match="absent.txt"):
        text_of([f"{address}/ok/absent.txt"])


@pytest.mark.parametrize("name", ["b.png", "b.nc", "b.pix", "b.bil", "b.img", "b.vrt"])
def test_a_truncated_file_is_an_error(tmp_path, name):
    drivers = {"png": "PNG", "nc": "netCDF", "pix": "PCIDSK", "bil": "EHdr", "img": "ENVI"}
    stored = tmp_path / name.replace("vrt", "img")
    source = save(tmp_path / "a.tif", PIXELS.astype("u1"))
    rasterio.shutil.copy(source, stored, drivers[stored.suffix[1:]])
    if name.endswith("vrt"):
        rasterio.shutil.copy(stored, tmp_path / name, "VRT")
    assert_array_equal(open_scene(tmp_path / name), PIXELS)
    os.truncate(stored, stored.stat().st_size * 3 // 4)
    with pytest.raises(InputError, match="truncated"):
        open_scene(tmp_path / name).compute()
