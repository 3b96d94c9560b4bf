"""Reading over HTTP, from a server on loopback that honours ranges and sometimes fails."""

import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal
from support.input_files import noise, save
from support.labelled_files import patchwork

from rasterseg import InputError, open_scene, run_workflow, running

# In a process of its own, because GDAL makes some requests while it holds the GIL.
SERVER = """
import http.server, pathlib, sys

class Handler(http.server.BaseHTTPRequestHandler):
    gets = 0

    def do_GET(self):
        path = pathlib.Path(sys.argv[1], self.path.split("?")[0].lstrip("/"))
        Handler.gets += self.command == "GET"
        if not path.is_file() or "token=secret" not in self.path:
            return self.send_error(404)
        if self.command == "GET" and Handler.gets in (1, 3):
            return self.send_error(503)
        body, wanted = path.read_bytes(), self.headers["Range"]
        self.send_response(206 if wanted else 200)
        if wanted:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            size, body = len(body), body[first : last + 1]
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{size}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, "-c", SERVER, str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield f"127.0.0.1:{int(server.stdout.readline())}"
        server.terminate()


def test_a_cog_is_read_through_failures_and_keeps_its_secrets(tmp_path, host, caplog):
    caplog.set_level("DEBUG")
    data = noise((2, 300, 520))
    save(tmp_path / "a.tif", data, driver="COG", blocksize=128)
    with running(chunk=256):
        scene = open_scene(f"http://me:secret@{host}/a.tif?token=secret")
    assert_array_equal(scene, data)
    assert scene.attrs["sources"] == [f"http://{host}/a.tif"]
    assert "secret" not in caplog.text


def test_a_file_replaced_on_the_server_is_another_input(tmp_path, host):
    url, names = f"http://{host}/a.tif?token=secret", []
    for seed in (0, None, 1):
        if seed is not None:
            save(tmp_path / "a.tif", noise((2, 30, 50), seed=seed))
        names.append(open_scene(url).data.name)
    assert names[0] == names[1] != names[2]


def test_a_process_that_read_a_url_before_reads_its_new_pixels(tmp_path, host):
    for seed, rows in enumerate((300, 300, 400)):
        save(tmp_path / "a.tif", data := noise((2, rows, 520), seed=seed))
        assert_array_equal(open_scene(f"http://{host}/a.tif?token=secret"), data)


def test_a_workflow_maps_a_url_once_and_stores_no_secret(tmp_path, host, caplog):
    caplog.set_level("DEBUG")
    patchwork(tmp_path, "a")
    url = f"http://me:secret@{host}/{{}}?token=secret"
    (file := tmp_path / "batch.toml").write_text(
        f'version = 1\nscenes = ["{url.format("a.tif")}"]\n'
        f'model = {{labels = "{url.format("labels/a.tif")}", per_scene = true}}'
    )
    assert [run_workflow(file)[0].status for _ in range(2)] == ["mapped", "skipped"]
    written = [path.read_bytes() for path in (tmp_path / "maps").rglob("*") if path.is_file()]
    assert len(written) >= 4 and b"secret" not in b"".join(written)
    assert "secret" not in caplog.text


def test_a_missing_file_is_named_without_its_secrets(host, caplog):
    with pytest.raises(InputError, match="absent.tif: cannot be opened.*404") as error:
        open_scene(f"http://me:secret@{host}/absent.tif?token=secret")
    assert "secret" not in str(error.value) + caplog.text
