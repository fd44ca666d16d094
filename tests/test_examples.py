import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("script", "says"), [("gymnasium_loop.py", "attempts"), ("panda_arm.py", "Lifted")])
def test_the_examples_run(script, says):
    assert says in subprocess.check_output([sys.executable, EXAMPLES / script], text=True)


def test_the_arm_empties_a_tote_of_three_objects():
    seed, objects = "100", "3"
    said = subprocess.check_output([sys.executable, EXAMPLES / "panda_tote.py", seed, objects], text=True)
    assert re.search(r"Cleared 3 of 3 in [3-6] motions \(empty", said), said
