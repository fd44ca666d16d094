"""The examples in README.md and docs/, read from the pages and run as a user would run them.

A page's examples run in order, in one folder that holds the files of `support/manual.py`. Each is either checked or in
`NOT_RUN`. In `support/manual_checks.py`, `COMMANDS` has each command's check, and `BLOCKS` those of Python and TOML.
A block of text shows what the example above it prints. Its words must really be printed, but its numbers may differ.
"""

import ast
import json
import re
import runpy
import shlex
import shutil
import sys
import threading
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import pytest
import uvicorn
from markdown_it import MarkdownIt
from support import manual
from support.manual import ON_TABLE, ROOT, Cell
from support.manual_checks import BLOCKS, COMMANDS, ROUNDS
from support.processes import wait_until
from threadpoolctl import threadpool_limits

import grasping
from grasping import Gripper, Workspace
from grasping.cli import main

# Patterns of what is not run, and why.
NOT_RUN = {
    r"^make ": "It builds an environment. .ci/run does so, and runs the tests in it.",
    r"^pip install ": "It needs a package index. .ci/run installs the wheel and the light install.",
    r"^(ros2|source|python3 -m venv|python -m colcon) ": "It needs a ROS workspace. test_ros.py runs the node.",
    r"^(grasping|python) .* --gui": "It opens a window, as test_gui.py does. Only its flags are parsed here.",
    r"^(grasping|python) .* --ray_address": "It needs a cluster, as in test_ray.py. Only its flags are parsed here.",
    r"─►": "It is a diagram.",
}

# All that makes an example shorter than the page has it. These words are added to a command, and outrank its own.
SHORTER = {
    "train": "--num_envs 1 --target_num 2 --num_cam 1 --attempts_per_scene 2 --warmup_attempts 2 --batch_size 16 "
    "--num_vis 0",
    "evaluate": "--num_envs 1 --n_test 1 --target_num 2 --num_cam 1 --seq_len 2",
    "benchmarks.vgn": "--rounds 1 --processes 1 --max_tilt 0",
    "demo": "--target_num 3",
}
# A run that short may have made no greedy attempt, and is too short for a verdict. So it need not print these.
WORDS_OF_LONGER_RUNS = (
    "greedy success It is not clearly better or worse than In new states of its best grasps held that policy a gain "
    "points paired interval"
)


# Reading the pages.


@dataclass(frozen=True)
class Example:
    """A block of Python or TOML, or one command of a shell block."""

    page: str
    language: str
    text: str
    output: str = ""

    @property
    def is_run(self):
        return not any(re.search(pattern, self.text) for pattern in NOT_RUN)

    @property
    def words(self):
        return shlex.split(self.text)

    @property
    def command(self):
        """Such as `predict` or `replay merge`; or the script or module that Python is given."""
        words = [word for word in self.words[1:] if word != "-m"] if self.language == "sh" else [None]
        name = " ".join(words[:2]) if words[0] in ("gripper", "objects", "replay") else words[0]
        return {"train.py": "train", "test.py": "evaluate"}.get(name, name)

    @property
    def is_slow(self):
        return self.command in SHORTER or self.command == "benchmarks.cornell"

    def values(self, flag):
        """The words that follow a flag."""
        after = self.words[self.words.index(flag) + 1 :] if self.language == "sh" and flag in self.words else []
        return list(takewhile(lambda word: not word.startswith("--"), after))

    def value(self, flag, default=None):
        return next(iter(self.values(flag)), default)


def read_examples(path):
    examples = []
    for token in MarkdownIt().parse(path.read_text(encoding="utf-8")):
        if token.type == "fence" and token.info == "sh":
            for line in token.content.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    examples.append(Example(path.name, "sh", shlex.join(words)))
        elif token.type == "fence" and token.info == "text":
            examples[-1] = replace(examples[-1], output=token.content)
        elif token.type in ("fence", "code_block"):
            examples.append(Example(path.name, token.info, token.content))
    return examples


def words_of(text):
    return set(re.findall(r"[A-Za-z]{2,}", text))


def anchors_of(path):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
EXAMPLES = [each for path in PAGES for each in read_examples(path)]
RUN = [each for each in EXAMPLES if each.is_run]
PARSED = [each for each in EXAMPLES if not each.is_run and each.text.startswith(("grasping ", "python train.py"))]


# The tests.


@pytest.mark.parametrize("page", sorted({each.page for each in RUN if not each.is_slow}))
def test_a_page_s_quick_examples_do_what_it_says(user, page):
    user.follow([each for each in RUN if each.page == page and not each.is_slow])


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({each.page for each in RUN if each.is_slow}))
def test_a_page_s_training_and_evaluation_do_what_it_says(user, page):
    """The page's Python runs again, since it may write the attempts or the model that a command learns with."""
    python = [each for each in RUN if each.language == "python" and "Client(" not in each.text]
    user.follow([each for each in RUN if each.page == page and (each.is_slow or each in python)])


@pytest.mark.parametrize("example", PARSED, ids=lambda each: each.text)
def test_a_command_that_is_not_run_has_valid_flags(cli, example):
    """One unknown flag keeps it from running, and must be all that is wrong with it."""
    refused = cli(example.command, *example.words[2:], "--unknown")
    assert refused.status == 2 and "--unknown" in refused.err
    assert refused == cli(example.command, "--unknown")


def test_every_example_has_a_check_or_a_reason():
    for example in RUN:
        if example.language == "sh":
            assert example.words[0] in ("grasping", "python") and example.command in COMMANDS, example
        else:
            assert example.language in ("python", "toml") and (defines_a_model(example) or checks_of(example)), example


def test_no_check_or_reason_outlives_its_example():
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, each.text) for each in EXAMPLES)] == []
    assert [phrase for phrase in BLOCKS if not any(BLOCKS[phrase] in checks_of(each) for each in RUN)] == []
    assert {*COMMANDS, *SHORTER} <= {each.command for each in RUN}


def test_every_link_leads_to_a_file_or_a_heading():
    broken = []
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


# Running the examples.


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    manual.write_files(folder)
    return folder


@pytest.fixture(scope="module")
def hand(files):
    return Gripper.load(files / "hand.urdf")


@pytest.fixture
def user(files, policy, hand, cli, capfd, monkeypatch):
    shutil.copytree(files, ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # --model adds the working folder.
    monkeypatch.delenv("GRASPING_TOKEN", raising=False)
    user = User(policy, hand, cli, capfd, monkeypatch)
    with threadpool_limits(1):  # The work is too small to share, and idle threads spin.
        yield user
    user.stop_server()
    sys.modules.pop("my_model", None)


class User:
    def __init__(self, policy, hand, cli, capfd, monkeypatch):
        self.policy, self.hand = policy, hand
        self.cli, self.capfd, self.monkeypatch = cli, capfd, monkeypatch
        self.url = self.server = self.thread = None
        self.printed = ""  # By the example that is under way.

    def follow(self, examples):
        for example in examples:  # A page that makes a run or a folder starts without it.
            for name in (*example.values("--out"), *(f"exp/{run}" for run in example.values("--exp"))):
                shutil.rmtree(name, ignore_errors=True)
        for example in examples:
            try:
                self.printed = ""
                if example.language == "sh":
                    COMMANDS[example.command](self, example)
                else:
                    self.run_block(example)
                self.printed += self.capfd.readouterr().out
                excused = WORDS_OF_LONGER_RUNS if example.command == "train" else ""
                assert words_of(example.output) - words_of(excused) <= words_of(self.printed), self.printed
            except Exception as error:
                error.add_note(f"In this example of {example.page}:\n{example.text}")
                raise

    def run_block(self, example):
        if defines_a_model(example):  # It takes the place of the class in that file, and the page's commands train it.
            Path("my_model.py").write_text(f"{Path('my_model.py').read_text()}\n\n{example.text}")
            assert runpy.run_path("my_model.py")["Toy"].architecture
        elif example.language == "toml":
            Path("described.toml").write_text(example.text)
            for check in checks_of(example):
                check(Gripper.load("described.toml"))
        else:
            variables = self.run_python(example.text)
            for check in checks_of(example):
                check(variables)

    def run_python(self, code):
        """Return its variables. As in a notebook, `Out` has the values of the lines that are bare expressions."""
        for url in re.findall(r"https?://[^\"'\s]+", code):
            assert url == "http://127.0.0.1:8000" and self.url, "an example may only reach the page's own server"
            code = code.replace(url, self.url)
        variables = manual.stand_ins(self.policy, self.hand) | {
            "Out": [],
            "range": lambda *bounds: range(*bounds)[:ROUNDS],
        }
        if "from grasping import" not in code:  # A block with imports must have all that it needs.
            variables |= {name: getattr(grasping, name) for name in grasping.__all__}
        for statement in ast.parse(code).body:
            if isinstance(statement, ast.Expr):
                variables["Out"].append(eval(ast.unparse(statement), variables))
            else:
                exec(ast.unparse(statement), variables)
        return variables

    def run(self, example, more=""):
        """Run a command in this process. Return what it printed, and a script's variables."""
        program, *words = [*example.words, *SHORTER.get(example.command, "").split(), *more.split()]
        if program == "grasping":
            ran = self.cli(*map(Path, words))
            assert ran.status == 0, ran.err
            self.printed += ran.out + ran.err
            return ran.out, {}
        self.capfd.readouterr()
        self.monkeypatch.setattr(sys, "argv", [word for word in words if word != "-m"])
        variables = {}
        try:
            if words[0] == "-m":
                variables = runpy.run_module(words[1], run_name="__main__")
            else:
                variables = runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        except SystemExit as end:
            assert not end.code, self.capfd.readouterr().err
        out, err = self.capfd.readouterr()
        self.printed += out + err
        return out, variables

    def result(self, example):
        """Run a command, and return what it writes with --json."""
        self.run(example, "" if example.value("--json") else "--json result.json")
        return json.loads(Path(example.value("--json", "result.json")).read_text())

    def best_grasp(self, policy):
        return policy.predict(Cell([ON_TABLE]).view(), self.hand, Workspace((0.5, 0, 0)))[0]

    def start_server(self, example):
        """In a thread, on a free port of loopback. uvicorn's server is caught as it starts, to be stopped later."""
        startup = uvicorn.Server.startup

        async def caught(server, sockets=None):
            await startup(server, sockets)
            self.server = server

        self.monkeypatch.setattr(uvicorn.Server, "startup", caught)
        words = [*example.words[1:], "--host", "127.0.0.1", "--port", "0"]
        self.thread = threading.Thread(target=main, args=[words], daemon=True)
        self.thread.start()
        wait_until(lambda: self.server or not self.thread.is_alive(), "the server listens")
        assert self.server, self.capfd.readouterr().err
        self.url = f"http://127.0.0.1:{self.server.servers[0].sockets[0].getsockname()[1]}"

    def stop_server(self):
        if self.server:
            self.server.should_exit = True
            self.thread.join()


def defines_a_model(example):
    return example.language == "python" and "class Toy(" in example.text


def checks_of(example):
    return [check for phrase, check in BLOCKS.items() if example.language != "sh" and phrase in example.text]
