"""The real node, whose network fails on frames that are marked in their corner."""

import sys

import numpy as np

from udet_ros.backends.devices import Runtime
from udet_ros.cli.main import main

compile_backend = Runtime.compile


def compile_faulty(*arguments):
    backend = compile_backend(*arguments)
    run = backend.run

    def fail():
        if (backend.input_buffer[0, 0] == 1).all():
            raise MemoryError
        factor = np.nan if (backend.input_buffer[0, 0] == 2).all() else 1
        return {name: output * factor for name, output in run().items()}

    backend.run = fail
    return backend


if __name__ == "__main__":
    Runtime.compile = compile_faulty
    sys.argv.insert(1, "node")
    main()
