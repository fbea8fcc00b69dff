"""`python -m reach_workers POOL`."""

import sys

from reach_workers.launch import run_pool

run_pool(sys.argv[1] if len(sys.argv) == 2 else "")
