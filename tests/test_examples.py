import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("script", "says"), [("gymnasium_loop.py", "attempts"), ("panda_arm.py", "Lifted")])
def test_the_examples_run(script, says):
    assert says in subprocess.check_output([sys.executable, Path(__file__).parents[1] / "examples" / script], text=True)
