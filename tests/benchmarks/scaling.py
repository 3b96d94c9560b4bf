"""Speed on one and two worker processes, and a prediction for a hundred.

    scaling.py speed [SIDE] | predict

The scheduler and the single-threaded workers are processes of their own, on loopback. A job is
opening, counting the labels, fitting, mapping and writing, with the libraries already loaded.

For the prediction, the workers answer every chunk of a 32768² scene with one result that they
computed before. What the client and the scheduler then spend, with few tasks and with many, gives
their cost per chunk and per task. All of it counts as serial, though most overlaps with the
workers' time. Storage and network are assumed to keep up.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import psutil
from cases import build
from distributed import Client

import rasterseg
from rasterseg.chunked import execute
from rasterseg.chunked.allocator import keep_freed_memory
from rasterseg.chunked.plan import ChunkCost, batches, duration, plan_batches
from rasterseg.raster.window import Window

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


def job(folder, output, model=None):
    """Returns the model, and the CPU seconds of fitting it."""
    scene = rasterseg.open_scene(folder / "image.tif")
    labels = rasterseg.open_labels(folder / "train.tif", scene)
    start = time.process_time()
    model = model or rasterseg.fit(scene, labels)
    fitting = time.process_time() - start
    result = rasterseg.segment(scene, model, outputs=["labels"])
    rasterseg.write(result.labels, output, overwrite=True)
    return model, fitting


def scenes(folder, count, scratch):
    entries = (f'{{name = "{n}", images = "{folder}/image.tif"}}' for n in range(count))
    model = f'{{labels = "{folder}/train.tif", per_scene = true}}'
    file = Path(tempfile.mkdtemp(dir=scratch)) / "batch.toml"
    file.write_text(f"version = 1\nscenes = [{', '.join(entries)}]\nmodel = {model}")
    assert all(outcome.status == "mapped" for outcome in rasterseg.run_workflow(file))


class Cluster:
    def __init__(self, stack, scratch):
        self.stack, self.scratch, self.workers = stack, scratch, []
        self.file = scratch / "scheduler.json"
        scheduler = started("scheduler", "--port", 0, "--scheduler-file", self.file)
        self.scheduler = stack.enter_context(scheduler)
        self.client = stack.enter_context(Client(scheduler_file=self.file))

    def add_worker(self):
        options = ["--scheduler-file", self.file, "--nthreads", 1, "--no-nanny"]
        self.workers.append(self.stack.enter_context(started("worker", *options)))
        self.client.wait_for_workers(len(self.workers))
        # These load every library and kernel on every worker.
        scenes(build("plain-2048"), 2 * len(self.workers), self.scratch)
        job(build("plain-2048"), self.scratch / "map.zarr")

    def clocks(self):
        tasks = self.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        processes = cpu([self.scheduler]), cpu(self.workers)
        return time.perf_counter(), tasks, time.process_time(), *processes

    def measure(self, title, function, *arguments):
        """Tasks, and the CPU seconds of the client, the scheduler and the workers."""
        before, _, after = self.clocks(), function(*arguments), self.clocks()
        wall, tasks, client, scheduler, workers = (
            b - a for a, b in zip(before, after, strict=True)
        )
        print(
            f"{title}: {wall:.2f} s, {tasks} tasks; CPU s: client {client:.2f}, scheduler "
            f"{scheduler:.2f}, workers {workers:.1f}; peak MB: scheduler {peak(self.scheduler)}, "
            f"worker {max(map(peak, self.workers))}"
        )
        return tasks, client, scheduler, workers


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1000


def speed(stack, scratch, side=16384):
    folder, output = build(f"plain-{side}"), scratch / "map.zarr"
    with open(folder / "image.tif", "rb") as image:  # into the system's cache
        while image.read(1 << 24):
            pass
    with rasterseg.running(workers=2):
        job(build("plain-2048"), output)
        start = time.perf_counter()
        job(folder, output)
        print(f"2 threads: {time.perf_counter() - start:.2f} s")
    cluster = Cluster(stack, scratch)
    for title in ("1 worker", "2 workers"):
        cluster.add_worker()
        cluster.measure(title, job, folder, output)


def replay(shared, batch, indexes):
    """In place of a batch's work: the result of the scene's first chunk, for each of its chunks."""
    kept = vars(execute).setdefault("replayed", {})
    name = shared[0].name
    if name not in kept:
        kept[name] = execute._run_batch(shared, Window(0, 1, 0, 1), [(0, 0)]).results[0][1]
    result = pickle.dumps(kept[name])  # Copies, or they would travel only once.
    return SimpleNamespace(results=[(index, pickle.loads(result)) for index in indexes])


def coordination(cluster, model, output, workers):
    """Tasks and serial seconds for 1024 chunks, cut into batches as for that many workers."""
    largest = build("plain-32768")
    with (
        patch.object(execute, "_run_batch", replay),
        patch.object(
            execute, "plan_batches", lambda cost, counts, _: plan_batches(cost, counts, workers)
        ),
    ):
        title = f"  32768² replayed, as for {workers} workers"
        tasks, client, scheduler, _ = cluster.measure(title, job, largest, output, model)
    return tasks, client + scheduler


def predict(stack, scratch):
    cluster, usual = Cluster(stack, scratch), build("plain-8192")
    cluster.add_worker()
    cluster.add_worker()
    model, fitting = job(usual, scratch / "map.tif")
    print(
        f"Fitting: {fitting:.2f} s. Workers read {size(usual / 'image.tif') / 64e6:.1f} MB a chunk."
    )
    for output, returned in ((scratch / "map.zarr", 0), (scratch / "map.tif", 1)):
        work = cluster.measure(output.name, job, usual, output, model)[3] / 64
        print(
            f"  {size(output) / 64e3:.0f} kB a chunk {'to the client' if returned else 'to disk'}"
        )
        (few, short), (many, long) = (coordination(cluster, model, output, n) for n in (2, WORKERS))
        per_task = (long - short) / (many - few)
        per_chunk = (short - few * per_task) / 1024
        print(f"  serial ms: {1e3 * per_task:.2f} a task, {1e3 * per_chunk:.2f} a chunk")
        print(f"  parallel ms: {1e3 * work:.0f} a chunk")
        for side in (32, 100, 320):
            counts, seconds = (side, side), []
            for workers in (1, WORKERS):
                pace = plan_batches(ChunkCost(1024**2, 12, 1, returned), counts, workers)
                tasks = 2 * len(list(batches(counts, pace.side)))  # The labels' pass has as many.
                serial = fitting + side**2 * per_chunk + tasks * per_task
                # The measured batches had 4 x 4 chunks, which `duration` counts as 4.5².
                seconds.append(serial + work * 16 / 4.5**2 * duration(pace, counts, workers))
            print(
                f"  predicted on {WORKERS} workers, {1024 * side}²: {seconds[0] / seconds[1]:.0f} "
                f"times, {seconds[1]:.1f} s of which {serial:.1f} s serial, {tasks} tasks"
            )
    tasks, client, _, parallel = cluster.measure("4 scenes of 8192²", scenes, usual, 4, scratch)
    serial = client + tasks * per_task  # The scheduler's own time is nearly all idling here.
    speed_up = (serial + parallel) / (serial + parallel / WORKERS)
    print(f"  predicted for {BATCH} such scenes on {WORKERS} workers: {speed_up:.0f} times")


if __name__ == "__main__":
    keep_freed_memory()  # as the command does
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        {"speed": speed, "predict": predict}[sys.argv[1]](stack, Path(scratch), *sys.argv[2:])
