# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Runs rdma-core's Python tests one at a time, as they are asked for.

Usage: serve.py TESTS FIFOS [FLAGS OF run_tests.py]

Importing the tests takes many seconds in a guest, so this does it once and goes
into the background. It then reads a test's name and a random seed from
FIFOS/request, and writes to FIFOS/reply a line with "pass", "skip REASON" or
"fail", and any traceback. FIFOS/names lists the tests. Their own output goes to
FIFOS/output.
"""

import gc
import importlib
import os
import random
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def load(folder: Path) -> set[str]:
    sys.path[:0] = [str(folder), str(folder.parent)]
    package = importlib.import_module("tests")
    package.parser.parse_args()
    suite = unittest.defaultTestLoader.loadTestsFromModule(package)
    return {test.id().removeprefix("tests.") for test in flatten(suite)}


def run(name: str) -> str:
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName(f"tests.{name}").run(result)
    problems = result.errors + result.failures + result.expectedFailures
    if problems or not result.wasSuccessful():
        return "\n".join(["fail", *(traceback for _, traceback in problems)])
    if result.skipped:
        return "skip " + " ".join(result.skipped[0][1].split())
    return "pass" if result.testsRun == 1 else f"fail\n{result.testsRun} tests ran"


def main() -> None:
    folder, fifos = Path(sys.argv.pop(1)), Path(sys.argv.pop(1))
    names = load(folder)
    fifos.mkdir()
    (fifos / "names").write_text("\n".join(sorted(names)))
    os.mkfifo(fifos / "request")
    os.mkfifo(fifos / "reply")
    output = os.open(fifos / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    gc.freeze()

    # The lab ends a command's process group, so leave it before the command ends.
    if child := os.fork():
        os.setpgid(child, child)
        os._exit(0)
    os.dup2(output, sys.stdout.fileno())
    os.dup2(output, sys.stderr.fileno())
    while True:
        name, seed = (fifos / "request").read_text().split()
        # Opened first, so that a crash reaches the reader as an empty reply.
        with (fifos / "reply").open("w") as reply:
            os.ftruncate(output, 0)
            random.seed(int(seed))
            verdict = run(name)
            # Destroy leftover objects now, so that a kernel report fails this test.
            gc.collect()
            sys.stdout.flush()
            print(verdict, file=reply)


if __name__ == "__main__":
    main()
