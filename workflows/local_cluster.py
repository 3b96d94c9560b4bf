"""Map one scene on worker processes of this machine.

python workflows/local_cluster.py IMAGE LABELS OUTPUT [WORKERS]
"""

import sys

from distributed import Client, LocalCluster

import rasterseg


def main(image: str, labels: str, output: str, workers: str = "2") -> None:
    # Without these addresses, Dask listens on every network interface.
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=int(workers), threads_per_worker=1, **loopback) as cluster:
        with Client(cluster), rasterseg.running(progress=True):
            scene = rasterseg.open_scene(image)
            model = rasterseg.fit(scene, labels)
            rasterseg.write(rasterseg.segment(scene, model, outputs=["labels"]).labels, output)
        print(f"Wrote {output} with {len(cluster.workers)} workers")


if __name__ == "__main__":
    main(*sys.argv[1:])
