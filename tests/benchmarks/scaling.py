"""Speed on one and two worker processes, and from it a prediction for a hundred.

    scaling.py [SIDE]

The scheduler and the single-threaded workers are processes of their own, on loopback. A job is
opening, counting the labels, fitting, mapping and writing, with the libraries already loaded.

The prediction counts every CPU second of the client and the scheduler as serial, though most
overlap with the workers'. It assumes that storage and network keep up.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import psutil
from cases import build
from distributed import Client

import rasterseg
from rasterseg.allocator import keep_freed_memory
from rasterseg.chunked.plan import Load, batches, duration, plan_pace

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
WORKERS, BATCH = 100, 1000


@contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def cpu(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def size(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def job(folder, output):
    """The client's CPU seconds in the part that does not grow with the scene."""
    scene = rasterseg.open_scene(folder / "image.tif")
    labels = rasterseg.open_labels(folder / "train.tif", scene)
    start = time.process_time()
    model = rasterseg.fit(scene, labels)
    fixed = time.process_time() - start
    result = rasterseg.segment(scene, model, outputs=["labels"])
    rasterseg.write(result.labels, output, overwrite=True)
    return fixed


def scenes(folder, count, scratch):
    entries = (f'{{name = "{n}", images = "{folder}/image.tif"}}' for n in range(count))
    model = f'{{labels = "{folder}/train.tif", per_scene = true}}'
    file = Path(tempfile.mkdtemp(dir=scratch)) / "batch.toml"
    file.write_text(f"version = 1\nscenes = [{', '.join(entries)}]\nmodel = {model}")
    assert all(outcome.status == "mapped" for outcome in rasterseg.run_workflow(file))
    return 0.0


def measured(title, work, client, scheduler, workers):
    """(fixed, other serial, parallel) CPU seconds, without what the processes burn when idle."""

    def clocks():
        return time.perf_counter(), time.process_time(), cpu([scheduler]), cpu(workers)

    def over(function):
        before, result, after = clocks(), function(), clocks()
        return result, [late - early for late, early in zip(after, before, strict=True)]

    def tasks():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    earlier = tasks()
    fixed, (wall, *busy) = over(work)
    _, (pause, *idle) = over(lambda: time.sleep(2))
    here, scheduling, working = (
        max(b - i * wall / pause, 0) for b, i in zip(busy, idle, strict=True)
    )
    peaks = [peak(process) for process in (scheduler, *workers)]
    print(
        f"{title}: {wall:.2f} s, {tasks() - earlier} tasks; CPU s: fit {fixed:.2f}, "
        f"client {here - fixed:.2f}, scheduler {scheduling:.2f}, workers {working:.1f}; "
        f"peak MB: scheduler {peaks[0]}, worker {max(peaks[1:])}"
    )
    return fixed, here - fixed + scheduling, working


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1000


def predict(title, side, seconds, least, returned):
    """The serial time lies on the line through those of the smallest scene and of this one."""
    fixed, serial, parallel = seconds
    serial = max(serial - least[1], 0) / (1 - (2048 / side) ** 2)
    fixed += least[1]
    for large in (32_768, 102_400, 327_680):
        counts, scale = (large // 1024,) * 2, (large / side) ** 2
        load = Load(1024**2, 12, 1, returned)
        paces = [plan_pace(load, counts, workers) for workers in (1, WORKERS)]
        share = duration(paces[1], counts, WORKERS) / duration(paces[0], counts, 1)
        one, many = (fixed + scale * (serial + parallel * part) for part in (1, share))
        print(
            f"  predicted for {title} on {WORKERS} workers, {large}²: {one / many:.0f} times, "
            f"{len(list(batches(counts, paces[1].side)))} tasks a pass, {many:.1f} s, "
            f"of which serial: {fixed:.1f} s fixed and {scale * serial:.1f} s growing"
        )


def main(side=16384):
    keep_freed_memory()  # as the command does
    side, small = int(side), build("plain-2048")
    folder, usual = build(f"plain-{side}"), build("plain-8192")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        zarr, tiff, file = scratch / "map.zarr", scratch / "map.tif", scratch / "scheduler.json"
        with rasterseg.running(workers=2):
            job(small, zarr)
            with open(folder / "image.tif", "rb") as image:  # into the system's cache
                while image.read(1 << 24):
                    pass
            start = time.perf_counter()
            job(folder, zarr)
            print(f"Zarr, 2 threads: {time.perf_counter() - start:.2f} s")
        scheduler = stack.enter_context(started("scheduler", "--port", 0, "--scheduler-file", file))
        client, workers = stack.enter_context(Client(scheduler_file=file)), []
        for count in (1, 2):
            options = ["--scheduler-file", file, "--nthreads", 1, "--no-nanny"]
            workers.append(stack.enter_context(started("worker", *options)))
            client.wait_for_workers(count)
            scenes(small, 2 * count, scratch)  # These load every kernel on every worker.
            job(small, zarr)
            cluster = client, scheduler, workers
            seconds = measured(f"Zarr, {count} workers", lambda: job(folder, zarr), *cluster)
        print(f"  read {size(folder / 'image.tif') / 1e6:.0f} MB, wrote {size(zarr) / 1e6:.0f} MB")
        least = measured("Zarr, 2048²", lambda: job(small, zarr), *cluster)
        predict("Zarr", side, seconds, least, 0)
        job(small, tiff)
        seconds = measured("GeoTIFF, 2 workers", lambda: job(folder, tiff), *cluster)
        print(f"  {size(tiff) / 1e6:.0f} MB went through the client")
        least = measured("GeoTIFF, 2048²", lambda: job(small, tiff), *cluster)
        predict("GeoTIFF", side, seconds, least, 1)
        _, serial, parallel = measured(
            "4 scenes of 8192²", lambda: scenes(usual, 4, scratch), *cluster
        )
        speed_up = (serial + parallel) / (serial + parallel / WORKERS)
        print(f"  predicted for {BATCH} such scenes on {WORKERS} workers: {speed_up:.0f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
