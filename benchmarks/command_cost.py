"""Runs a command, and prints its seconds and the peak bytes of its largest process.

This is a small process of its own because Linux counts the memory of a process's parent, as it
was at the fork, toward the process's peak.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    print(
        time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    )
    sys.exit(status)
