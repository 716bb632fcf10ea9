"""Python runs this as it starts, in every process that a test makes.

Most of the tests' time goes to importing Ray and torch. A third of that is the garbage collector,
which walks the new modules again and again, and once more at exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
