"""The real node, whose network fails on frames that are marked in their corner."""

import sys

import numpy as np

from udet_ros.backends.devices import Engine
from udet_ros.cli.main import main

compile_backend = Engine.compile


def compile_faulty(*arguments):
    backend = compile_backend(*arguments)
    run = backend.run

    def fail():
        if (backend.canvas[0, 0] == 1).all():
            raise MemoryError
        return run() * (np.nan if (backend.canvas[0, 0] == 2).all() else 1)

    backend.run = fail
    return backend


if __name__ == "__main__":
    Engine.compile = compile_faulty
    sys.argv.insert(1, "node")
    main()
