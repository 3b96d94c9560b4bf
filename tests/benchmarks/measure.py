"""Wall time and peak memory of a whole process."""

import os
import subprocess
import sys

RASTERSEG = [sys.executable, "-m", "rasterseg"]
# A child inherits its parent's peak memory, so a small process stands between.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
sys.exit(status != 0)
"""


def measure(command, **environment):
    """Seconds, and the peak resident megabytes of its largest process."""
    watched = [sys.executable, "-c", _WATCH, *command]
    done = subprocess.run(watched, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(" ".join(done.stderr[-400:].split()))
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes
