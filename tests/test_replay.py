"""The replay store and its files, and the `grasping replay` commands."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support.attempts import fill, number_of, numbered, stored
from support.hands import jaws, save
from support.processes import contents

from grasp_envs.perception.capture import Capture
from grasp_envs.perception.height_map import HeightMap
from grasping import Box, Gripper
from grasping.replay.folder import Folder
from grasping.replay.store import ReplayStore


class StoreAgainstList(RuleBasedStateMachine):
    @initialize(capacity=st.integers(1, 40))
    def open(self, capacity):
        self.path, self.capacity = Path(tempfile.mkdtemp()), capacity
        self.store, self.count = ReplayStore(self.path, capacity), 0
        self.live, self.saved = [], []  # Of [number, priority].

    @rule(count=st.integers(0, 20))
    def extend(self, count):
        numbers = range(self.count, self.count + count)
        self.store.extend([numbered(number) for number in numbers])
        self.live, self.count = (self.live + [[number, 1] for number in numbers])[-self.capacity :], self.count + count

    @rule()
    def flush(self):
        self.store.flush()
        self.saved = [list(entry) for entry in self.live]

    @rule()
    def crash(self):
        self.store.close()
        self.store, self.live = ReplayStore(self.path, self.capacity), [list(entry) for entry in self.saved]

    @rule(seed=st.integers(0, 99), priority=st.sampled_from([0.25, 0.5]))
    def sample_and_reprioritize(self, seed, priority):
        ids = self.store.sample(3, np.random.default_rng(seed))
        assert len(ids) == (3 if self.live else 0)
        self.store.set_priorities(ids, np.full(len(ids), priority))
        for each in ids:
            self.live[list(self.store.ids).index(each)][1] = priority

    @invariant()
    def agrees(self):
        numbers = map(number_of, self.store.read(self.store.ids).values())
        assert list(map(list, zip(numbers, self.store.priorities(self.store.ids), strict=True))) == self.live
        assert self.store.successes == sum(number % 3 == 0 for number, _ in self.live)

    def teardown(self):
        if hasattr(self, "store"):
            self.store.close()
            shutil.rmtree(self.path)


TestStoreAgainstList = StoreAgainstList.TestCase
TestStoreAgainstList.settings = settings(max_examples=20, stateful_step_count=12, deadline=None, derandomize=True)


def test_an_attempt_comes_back_as_it_was_stored(gripper):
    fill(Path("a"), [3])
    before, (after,) = numbered(3), stored(Path("a"))
    np.testing.assert_allclose(after.capture.top.center, before.capture.top.center)
    np.testing.assert_array_equal(after.opening.undersides, before.opening.undersides)
    np.testing.assert_array_equal(after.opening.fingers, before.opening.fingers)
    assert (after.yaw, after.opening.width, after.outcome, after.source) == (0.25, 0.06, "success", "simulation")
    document = json.loads(gzip.decompress(Path(f"a/grippers/{after.geometry}.json.gz").read_bytes()))
    assert (document["name"], document["force"], len(document["bodies"])) == ("parallel_80", 20, 3)


def test_sampling_is_balanced_and_favours_surprises():
    store = fill(Path("a"), range(300))
    store.set_priorities(store.ids[150:], np.full(150, 0.5))
    rng = np.random.default_rng(0)
    ids = np.concatenate([store.sample(64, rng) for _ in range(100)])
    assert (ids % 3 == 0).mean() == 0.5
    assert 0.61 < (ids < 150).mean() < 0.69


@pytest.mark.parametrize(("numbers", "held"), [(range(160), 16), (range(8, 24), 8), (range(8), 0)])
def test_held_out_scenes_are_never_sampled_and_never_all_there_is(numbers, held):
    fill(Path("a"), numbers)
    store = ReplayStore(Path("a"), hold_out=True)
    assert len(store.held_out()) == held
    assert set(store.sample(4000, np.random.default_rng(0))) == set(store.ids) - set(store.held_out())


def test_disk_use_stays_bounded():
    store, sizes = ReplayStore(Path("a"), 500), []
    for start in range(0, 5000, 100):
        store.extend([numbered(number) for number in range(start, start + 100)])
        store.flush()
        sizes.append(sum(map(len, contents("a").values())))
    assert max(sizes) < 1.5 * sizes[4]
    assert list(map(number_of, stored(Path("a")))) == list(range(4500, 5000))


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_shard_is_found_and_left_in_place(cli, caplog, damage):
    fill(Path("a"), range(300))
    assert cli("replay verify a --json result.json").json["attempts"] == 300
    shard = min(Path("a").glob("shard-*"))
    with h5py.File(shard) as file:
        offset = file["maps/1"].id.get_chunk_info(0).byte_offset + 4
    data = bytearray(shard.read_bytes())
    data[offset] ^= 0xFF
    shard.write_bytes(data[:500] if damage == "cut" else data)

    ran = cli("replay verify a")
    assert ran.status == 1 and shard.name in ran.out
    assert list(map(number_of, stored(Path("a")))) == list(range(256, 300))
    assert shard.name in caplog.text and shard.exists()


def test_merge_joins_buffers_and_changes_neither(cli):
    fill(Path("a"), range(30), capacity=20)
    fill(Path("b"), range(100, 110))
    before = contents("a") | contents("b")
    assert cli("replay merge a b a --out both --json result.json").json["attempts"] == 30
    assert list(map(number_of, stored(Path("both")))) == [*range(10, 30), *range(100, 110)]
    fill(Path("both"), range(200, 300), capacity=10)
    assert contents("a") | contents("b") == before
    assert cli("replay merge a --out b").status == 2


def test_split_is_seeded_and_keeps_scenes_together(cli):
    fill(Path("a"), range(160))

    def split(name, flags):
        assert cli("replay split a --out", name, flags).status == 0
        return [set(map(number_of, stored(Path(name, part)))) for part in ("train", "validation")]

    train, validation = split("one", "--validation 0.25")
    assert (len(train), len(validation)) == (120, 40)
    assert not {number // 8 for number in train} & {number // 8 for number in validation}
    assert split("two", "--validation 0.25") == [train, validation] != split("three", "--validation 0.25 --seed 1")
    assert [len(part) for part in split("half", "--validation 0 --fraction 0.5")] == [80, 0]


def test_files_that_are_not_ours_survive_eviction():
    Path("a").mkdir()
    Path("a/shard-notes.h5").write_text("mine")
    fill(Path("a"), range(100), capacity=8)
    assert Path("a/shard-notes.h5").read_text() == "mine"


def test_shards_are_copied_where_they_cannot_be_linked(cli, monkeypatch):
    def refuse(*_):
        raise OSError(18, "Invalid cross-device link")

    fill(Path("a"), range(8))
    monkeypatch.setattr(os, "link", refuse)
    assert cli("replay merge a --out b").status == 0
    assert cli("replay verify b --json result.json").json["attempts"] == 8


def test_everything_that_format_2_has_room_for_comes_back():
    turned = HeightMap(np.array([0.1, 0.2, 0.3]), np.ones((3, 4, 6), np.int16), np.eye(3)[[1, 2, 0]])
    capture, mask = Capture(turned, (Box((0, 0.1, 0.2), (0.3, 0.2, 0.1), 0.5),)), np.arange(24).reshape(4, 6)
    fields = {"approach": np.array([0.6, 0, -0.8]), "displacement": np.array([0.1, 0, 0]), "step": 3, "score": 0.25}
    fields |= {"explored": True, "moved": np.array([0.5, 0], np.float32)}
    labels = {"mask": mask, "lever": np.array(0.04)}
    push = replace(numbered(1), capture=capture, next_capture=numbered(5).capture, labels=labels, **fields)
    Folder(Path("a")).write([replace(numbered(0), moved=np.ones(3), labels={"mask": mask}), push, numbered(5)])
    first, after, last = stored(Path("a"))
    for name in (*fields, "id"):
        np.testing.assert_array_equal(getattr(after, name), getattr(push, name))
    np.testing.assert_equal(after.capture.seen.__getstate__(), turned.__getstate__())
    np.testing.assert_equal((dict(first.labels), dict(after.labels)), ({"mask": mask}, labels))
    assert after.capture.fixtures == capture.fixtures and after.next_capture is last.capture
    assert (last.displacement, last.moved, last.next_capture, last.labels) == (None, None, None, {})


def test_a_shard_in_other_units_is_converted():
    """Cells of 4 mm and heights in whole millimetres: a block 16 by 8 mm and 30 mm tall, in a corner."""
    fill(Path("a"), [0])
    with h5py.File(Folder(Path("a")).shards()[0], "r+") as file:
        for name in ("scenes", "grippers"):
            table = file[name][()]
            table["cell_size"], table["height_unit"] = 0.004, 0.001
            file[name][...] = table
        file["maps/0"][...] = 0
        file["maps/0"][0, :2, :4] = 30
        undersides = file["undersides/0"][()]
    (attempt,) = stored(Path("a"))
    expected = np.zeros((8, 12))
    expected[:4, :8] = 0.03
    np.testing.assert_allclose(attempt.height_map, expected)
    np.testing.assert_allclose(attempt.capture.top.center, (0.5, 0, 0.1))
    doubled = np.where(undersides == 32767, 32767, 2 * undersides).repeat(2, axis=1).repeat(2, axis=2)
    np.testing.assert_array_equal(attempt.opening.undersides, doubled)


def test_any_flipped_bit_in_the_index_costs_only_the_priorities():
    fill(Path("a"), range(12))
    whole = Path("a/index.npz").read_bytes()
    for place in range(len(whole)):
        Path("a/index.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        store = ReplayStore(Path("a"))
        assert (len(store), store.successes) == (12, 4)


def test_descriptions_that_differ_only_in_their_grasp_point_are_stored_apart():
    save(jaws())
    documents = []
    for z in (0.06, 0.05):
        Path("hand.toml").write_text(f'urdf = "hand.urdf"\ngrasp_point = [0, 0, {z}]')
        documents.append(json.loads(Gripper.load("hand.toml").document))
    assert [document["T_grasp_base"][2][3] for document in documents] == pytest.approx([0.06, 0.05])


def test_a_gripper_file_that_unpacks_without_end_is_refused_by_its_limit(cli):
    fill(Path("a"), [0])
    next(Path("a/grippers").iterdir()).write_bytes(gzip.compress(bytes(10**7)) * 400)
    ran = cli("replay verify a")
    assert ran.status == 1 and "the limit of 50 MB" in ran.out


@pytest.mark.parametrize("command", ["merge", "split"])
@pytest.mark.parametrize("dies_in", ["grasping.replay.datasets.describe", "grasping.cli.replay.sync_folder"])
def test_a_killed_merge_or_split_can_be_given_again(cli, command, dies_in):
    fill(Path("a"), range(40))
    script = f"import os, unittest.mock as m\nm.patch('{dies_in}', lambda *_: os._exit(9)).start()\n"
    script += f"from grasping.cli import main\nmain('replay {command} a --out b'.split())"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    Path("b/mine.txt").write_text("mine")
    assert "not empty" in cli(f"replay {command} a --out b").err
    Path("b/mine.txt").unlink()
    assert cli(f"replay {command} a --out b").status == 0
    parts = ["b"] if command == "merge" else ["b/train", "b/validation"]
    assert sorted(number_of(attempt) for part in parts for attempt in stored(Path(part))) == list(range(40))
