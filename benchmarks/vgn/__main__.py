"""`python -m benchmarks.vgn` prints one line of JSON for each cell."""

import json

import tyro

from benchmarks.vgn.cells import Settings, measure
from grasping import InputError

if __name__ == "__main__":
    try:
        for cell, row in measure(tyro.cli(Settings, use_underscores=True)):
            print(json.dumps({"cell": cell} | row), flush=True)
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
