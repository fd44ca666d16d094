"""Compiled code is cached on disk, but never stale, and never needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = {
    "__init__": "",
    "units": "FACTOR = 2",
    "inner": """
from grasp_envs.kernels import kernel
from toy import units

@kernel
def scaled(x):
    return units.FACTOR * x
""",
    "outer": """
from grasp_envs.kernels import kernel
from .inner import scaled

@kernel(fastmath=True)
def answer(x):
    return scaled(x) + 1
""",
}
ASK = "from toy.outer import answer; print([answer(10), len(answer.stats.cache_hits)])"


@pytest.fixture
def toy():
    Path("toy").mkdir()
    for name, source in SOURCES.items():
        Path(f"toy/{name}.py").write_text(source)


def ask(prelude="", **environment):
    """The answer in a new process, and whether it came from the cache."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    return json.loads(subprocess.check_output([sys.executable, "-B", "-c", prelude + ASK], env=inherited | environment))


@pytest.mark.slow
def test_an_edit_to_a_called_kernel_or_to_a_constant_in_another_file_takes_effect(toy):
    assert ask() == [21, False]
    assert ask() == [21, True]
    Path("toy/inner.py").write_text(SOURCES["inner"].replace("* x", "+ x"))
    assert ask() == [13, False]
    Path("toy/units.py").write_text("FACTOR = 5")
    assert ask() == [16, False]


def test_kernels_run_where_no_cache_can_be_written(toy):
    """Files stand where the folders would be made, which stops root too."""
    Path("toy/__pycache__").touch()
    Path("home").touch()
    assert ask(HOME=os.path.abspath("home")) == [21, False]
    unknown_user = "import os; del os.environ['HOME']; os.getuid = lambda: 1234567; "
    assert ask(unknown_user, HOME="") == [21, False]
    assert sorted(os.listdir()) == ["home", "toy"]
