"""Run a workflow file on a SLURM queue, through dask-jobqueue.

    pip install dask-jobqueue cryptography
    python workflows/slurm.py batch.toml --queue normal --interface ib0 --jobs 10

This has not run on a real queue: only with a stand-in for sbatch that starts the job's script on
the same machine. --print-script shows what would be submitted.
"""

import argparse
import sys

from dask_jobqueue import SLURMCluster

import rasterseg


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workflow")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--interface", required=True, help="the cluster's private network")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=8, help="per job")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("--print-script", action="store_true")
    args = parser.parse_args()

    with SLURMCluster(
        queue=args.queue,
        account=args.account,
        walltime=args.walltime,
        cores=args.cores,
        processes=args.cores,
        memory=f"{2 * args.cores}GB",
        interface=args.interface,
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        security=True,  # A scheduler runs any code that it is sent, so admit only our own keys.
        shared_temp_directory=".",  # The jobs read their keys from here.
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        job_script_prologue=["export OPENBLAS_NUM_THREADS=1"],
    ) as cluster:
        if args.print_script:
            print(cluster.job_script())
            return 0
        cluster.scale(jobs=args.jobs)
        # Work starts with the first worker. The others join as the queue grants their jobs.
        with cluster.get_client():
            outcomes = rasterseg.run_workflow(args.workflow, progress=True)
    for outcome in outcomes:
        print(outcome.name, outcome.status, outcome.message)
    return any(outcome.status == "failed" for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
