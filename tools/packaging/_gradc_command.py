"""The wheel's command `gradc`, which becomes the program of that name in the package.

It lies outside the package, and imports little, because that would cost time and peak memory.
"""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = f"{__file__.rpartition('/')[0]}/gradc/bin/gradc"
    os.execv(program, [program, *sys.argv[1:]])
