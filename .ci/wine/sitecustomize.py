"""Makes Wine's clock tick as Windows' does. Dask waits for ever to see the same time twice."""

import sys
import time

if sys.version_info < (3, 13):  # later ones read Windows' precise clock
    precise = time.time
    time.time = lambda: precise() * 64 // 1 / 64
