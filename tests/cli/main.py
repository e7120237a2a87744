"""Drives the real program. Usage: main.py MINIMOE cpu|cuda [TEST...]

Exits 77, a skip, if the device is not there. MINIMOE_RANDOM_CASES sets how many random cases run.
test_endurance, which takes minutes and is sized for a GPU, runs only when named.
"""

import sys
import unittest
from pathlib import Path

import harness

ON_EVERY_DEVICE = [
    "test_results",
    "test_workloads",
    "test_faults",
    "test_pitfalls",
    "test_random",
    "test_cluster",
    "test_doctor",
    "test_verdict",
    "test_explained",
    "test_bench",
]

if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    harness.program, harness.device = Path(sys.argv[1]).resolve(), sys.argv[2]
    probe = harness.run(*harness.TINY, "--ranks", 1, "--transport", "p2p")
    if probe.status == 3 and "CUDA" in probe.stderr:
        print("skipped:", probe.stderr, end="")
        sys.exit(77)
    unittest.main(module=None, argv=[sys.argv[0], "-v", *(sys.argv[3:] or ON_EVERY_DEVICE)])
