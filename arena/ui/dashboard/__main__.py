"""The child process of `DashboardProcess`. Its arguments are the run directory and the captured output."""

import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it, and then terminates this process

    from .app import browse_run

    run_directory, output_file = map(Path, sys.argv[1:])
    _, exit_status = browse_run(run_directory, output_file=output_file)
    sys.exit(exit_status)
