import gzip
import json
import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support.attempts import fill, number_of, numbered, stored
from support.processes import contents
from support.scenes import BOX, view

from grasping import Gripper, InputError, ReplayBuffer, Workspace
from grasping.replay.store import Store


class StoreAgainstList(RuleBasedStateMachine):
    @initialize(capacity=st.integers(1, 40))
    def open(self, capacity):
        self.path, self.capacity = Path(tempfile.mkdtemp()), capacity
        self.store, self.count = Store(self.path, capacity), 0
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
        self.store, self.live = Store(self.path, self.capacity), [list(entry) for entry in self.saved]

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
    np.testing.assert_allclose(after.observation.center, before.observation.center)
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
    store = Store(Path("a"), hold_out=True)
    assert len(store.held_out()) == held
    assert set(store.sample(4000, np.random.default_rng(0))) == set(store.ids) - set(store.held_out())


def test_disk_use_stays_bounded():
    store, sizes = Store(Path("a"), 500), []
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


def test_real_attempts_are_logged_and_can_be_learned_from(cli, gripper):
    for number in range(4):
        grasp = gripper.grasp((*BOX.at, 0.005), 0.5 + number, 0.07)
        ReplayBuffer.open("robot").add([view()], gripper, grasp, success=number == 0, workspace=Workspace())
    info = cli("replay info robot --json result.json").json
    assert (len(ReplayBuffer.open("robot")), info["successes"], info["sources"]) == (4, 1, {"real": 4})
    np.testing.assert_array_equal(stored(Path("robot"))[-1].position, grasp.position)
    ran = cli("train --learn_only --load_replay_buffer robot --load_checkpoint shipped --epoch 1 --iter_per_epoch 2")
    assert ran.status == 0, ran.err

    with pytest.raises(InputError, match="outside the workspace"):
        ReplayBuffer.open("robot").add([view()], gripper, gripper.grasp((1, 0, 0), 0, 0.07), success=True)
    with pytest.raises(InputError, match="not parallel_40"):
        ReplayBuffer.open("robot").add([view()], Gripper.load("parallel_40"), grasp, success=True)
