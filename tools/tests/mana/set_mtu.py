# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: set_mtu.py INTERFACE

For each input line "MTU N", sets the MTU while the N-th allocation fails. Prints the resulting MTU
and what is left of the countdown, which is 0 if the change made at least N allocations.
"""

import contextlib
import os
import sys

path = f"/sys/class/net/{sys.argv[1]}/mtu"
setting = os.open(path, os.O_WRONLY)
countdown = os.open("/proc/thread-self/fail-nth", os.O_RDWR)
for line in sys.stdin:
    mtu, nth = line.encode().split()
    os.write(countdown, nth)
    with contextlib.suppress(OSError):
        os.write(setting, mtu)
    left = 1
    # If the countdown has outlasted the change, it may end in one of these calls instead.
    with contextlib.suppress(OSError):
        left = int(os.pread(countdown, 16, 0))
        os.write(countdown, b"0")
    with open(path, encoding="ascii") as file:
        print(int(file.read()), left, flush=True)
