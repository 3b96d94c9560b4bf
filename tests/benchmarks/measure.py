"""Wall time and peak memory of a whole process."""

import os
import subprocess
import sys
import tempfile
import time

RASTERSEG = [sys.executable, "-m", "rasterseg"]


def measure(command, **environment):
    """Seconds, and the peak resident megabytes of its largest process."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            output.seek(0)
            raise RuntimeError(" ".join(output.read()[-400:].split()))
    return seconds, usage.ru_maxrss / 1000
