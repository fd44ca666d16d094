"""The network that new runs train. tests/test_two_stage.py and tests/test_cross_convolution.py have the stored ones."""

import pickle
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import BOX, Box, capture_of, placed, view

from grasp_envs.grasp import Outcome
from grasp_envs.grippers.opening import NOTHING
from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.candidates import find_candidates
from grasp_envs.sim.contacts import GUESSED, MIRRORED, Finger, Lip
from grasping import Gripper, InputError, Policy
from grasping.models import dense_labels, inputs
from grasping.models.model import Labels
from grasping.models.network import Network
from grasping.models.scorer import ScoreCalibration

YAWS = np.arange(8) * np.pi / 4 + 0.1  # Off the cells' borders, where rounding could go either way.
BOXES = [BOX, Box((0.05, 0.02, 0.07), (-0.02, 0.01), 80), Box((0.02,) * 3, (-0.12, 0.12))]
SLANT = -np.array([0.3, 0.4, np.sqrt(0.75)])


@pytest.fixture(scope="module")
def capture():
    return capture_of([view(BOXES)])


def untrained(model_type="adagrasp"):
    torch.manual_seed(0)
    return Network(model_type).eval()


def candidates_in(seen, name="three_finger"):
    return find_candidates(seen, Policy.geometric().grid.openings(Gripper.load(name))[-2:], YAWS, shift=0.0007)


def some_of(candidates, count=30):
    return np.linspace(0, len(candidates) - 1, count).astype(int)


@pytest.mark.parametrize(
    ("model_type", "tool", "is_tilted"),
    [
        ("adagrasp", "three_finger", False),
        ("adagrasp", "parallel_80", True),
        ("adagrasp", "suction_30", False),
        ("adagrasp_init_only", "four_finger", False),
        ("scene_only", "three_finger", False),
    ],
)
def test_the_graph_on_a_whole_scene_gives_what_torch_gives_on_single_grasps(capture, model_type, tool, is_tilted):
    net, candidates = untrained(model_type), candidates_in(capture.project(SLANT) if is_tilted else capture.top, tool)
    chosen = some_of(candidates)
    some = candidates.only(chosen)
    with torch.no_grad():
        outputs = net.outputs(net.examples(some)).numpy()
    coarse, held = outputs[:, 0], outputs[:, 1:16].reshape(-1, inputs.HEIGHTS, dense_labels.HEADS).mean(axis=2)
    assert np.abs(net.score(candidates)[chosen] - coarse).mean() < 0.05 * coarse.std()
    allowed = np.isfinite(inputs.height_offsets(some))
    np.testing.assert_allclose(net.refine(some).logits, np.where(allowed, held, -np.inf).max(axis=1), atol=1e-4)


def test_tools_of_every_kind_share_a_batch_without_changing_each_other(capture):
    net, examples = untrained(), []
    for tool in ("suction_30", "three_finger", "parallel_80", "suction_20", "four_finger"):
        candidates = candidates_in(capture.top, tool)
        examples += net.examples(candidates.only(some_of(candidates, 2)))
    alone = torch.cat([net.outputs([each]) for each in examples])
    torch.testing.assert_close(net.outputs(examples), alone, atol=1e-5, rtol=0)
    torch.testing.assert_close(net.train().outputs(examples), alone, atol=1e-5, rtol=0)  # Training pads the sizes.


def test_turning_the_scene_by_90_degrees_turns_the_scores(capture, monkeypatch):
    monkeypatch.setattr(inputs, "_roughness", lambda _: 0.5)  # This one number is measured along the map's y.
    turned = HeightMap(capture.top.center, np.rot90(capture.top.maps, -1, (1, 2)).copy())  # Rows run along +y.
    net, candidates = untrained(), candidates_in(capture.top)
    some = candidates.only(some_of(candidates))
    position = some.position[:, [1, 0, 2]] * (-1, 1, 1)
    moved = replace(some, height_map=turned, position=position, yaw=some.yaw + np.pi / 2)
    own, other = net.outputs(net.examples(some)), net.outputs(net.examples(moved))
    assert ((own - other).abs().mean(dim=0) < 0.01 * own.std(dim=0)).all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(x=st.floats(-0.05, 0.08), y=st.floats(-0.06, 0.04), yaw=st.floats(0.01, 3.1))
def test_a_mirrored_batch_is_that_of_the_mirrored_scene(capture, gripper, x, y, yaw):
    seen, opening = capture.project(SLANT), gripper.opening(0.08)
    flipped = replace(seen, maps=seen.maps[:, ::-1].copy(), table=seen.table * (1, -1, 1), gaps=None)
    own, other = (
        inputs.batch_of([inputs.crops_of(placed(scene, [opening], [(x, side * y, 0.01)], [side * yaw]), "adagrasp")])
        for scene, side in ((replace(seen, gaps=None), 1), (flipped, -1))
    )
    mirrored = inputs.mirrored(own)
    for name in ("fingers", "wide"):
        assert np.abs(getattr(mirrored, name).astype(int) - getattr(other, name)).mean() < 0.5
    np.testing.assert_allclose(mirrored.parts, other.parts, atol=1e-3)
    np.testing.assert_allclose(mirrored.numbers[:, :9], other.numbers[:, :9], atol=1e-3)


def test_the_side_tasks_have_room_for_the_teachers_inputs():
    assert dense_labels.SIDED_GUESSES == MIRRORED == sum(name.endswith("_y") for name in Finger._fields[:MIRRORED])
    assert len(Finger._fields) + len(Lip._fields) <= dense_labels.PART_GUESSES
    assert 3 + GUESSED <= dense_labels.LOAD_GUESSES


def test_gravity_on_a_slant_is_as_worked_by_hand(capture, gripper):
    """The grid's x runs the way that the hand leans, and gravity pulls that way by the sine of the tilt."""
    grasps = placed(capture.project(SLANT), [gripper.opening(0.08)] * 2, np.zeros((2, 3)), (0, np.pi / 2))
    gravity = inputs.crops_of(grasps, "adagrasp").parts[..., :2] / 2
    np.testing.assert_allclose(gravity, [[[0.5, 0], [-0.5, 0]], [[0, -0.5], [0, 0.5]]], atol=1e-6)


@pytest.mark.parametrize("tool", ["parallel_80", "suction_30"])
def test_a_grasp_at_any_of_the_heights_is_learned_from_as_it_was_scored(capture, tool):
    candidates = candidates_in(capture.top, tool)
    some = candidates.only(some_of(candidates, 6))
    for level, offsets in enumerate(inputs.height_offsets(some).T):
        allowed = some.only(np.isfinite(offsets))
        examples = inputs.examples_of(allowed.raised(offsets[np.isfinite(offsets)]), "adagrasp")
        assert {each.level for each in examples} == {level}
        near = np.concatenate([each.crops.near for each in examples])
        assert np.abs(near.astype(int) - inputs.crops_of(allowed, "adagrasp").near).max() <= 1


@pytest.mark.parametrize(
    ("model_type", "sees_open", "sees_closed"),
    [("adagrasp", True, True), ("adagrasp_init_only", True, False), ("scene_only", False, False)],
)
def test_each_model_type_sees_what_it_should_of_the_gripper(capture, gripper, model_type, sees_open, sees_closed):
    net, own, other = untrained(model_type), gripper.opening(0.07), Gripper.load("angular_100").opening(0.07)
    fingers = own.fingers.copy()
    fingers[:, -1] += 0.01  # The tips end higher.
    undersides = np.stack([own.undersides[0], np.full_like(own.undersides[1], NOTHING)])
    openings = (own, replace(other, width=own.width), replace(own, undersides=undersides, fingers=fingers))
    grasps = placed(capture.top, openings, [(*BOX.at, 0.002)] * 3, [0.5] * 3)
    alone = [replace(grasps.only([n]), openings=[openings[n]], opening=np.zeros(1, int)) for n in range(3)]
    base, *changed = (np.append(net.score(each), net.refine(each).logits) for each in alone)  # Both stages.
    assert [(np.abs(each - base) > 1e-6).tolist() for each in changed] == [[sees_open] * 2, [sees_closed] * 2]


def test_heads_learn_each_outcome_and_disagree_most_on_what_they_have_not_seen(capture):
    net, candidates = untrained(), candidates_in(capture.top, "parallel_80")
    some = candidates.only(some_of(candidates, 24))
    examples, endings = net.examples(some), [Outcome.SUCCESS, Outcome.SLIPPED, Outcome.COLLISION] * 2
    unknown = {"lever": (np.nan,) * 3, "mass": np.nan, "raised": np.nan, "turned": np.nan}
    adam = torch.optim.Adam(net.parameters(), 1e-3)
    for draws in np.random.default_rng(0).integers(2**63, size=(80, 6)).tolist():
        labels = [Labels(end, float(n < 3), draw=draws[n], **unknown) for n, end in enumerate(endings)]
        adam.zero_grad()
        net.loss(examples[::4], labels, None)[0].backward()
        adam.step()
    logits, forecast = net(examples).detach().numpy(), net.forecast(some)
    outcomes = forecast.outcomes(ScoreCalibration().probability(logits))
    assert {name: (values[::4] > 0.5).astype(int).tolist() for name, values in outcomes.items()} == {
        "held": [1, 0, 0] * 2,
        "slipped": [0, 1, 0] * 2,
        "collided": [0, 0, 1] * 2,
        "disturbed": [1, 1, 1, 0, 0, 0],
    }
    doubts = forecast.uncertainty(logits)
    assert np.delete(doubts, np.s_[::4]).mean() > 3 * doubts[::4].mean()


def test_a_portable_copy_keeps_its_weights_and_needs_no_torch(capture, tmp_path):
    net, candidates = untrained(), candidates_in(capture.top)
    scorer, before = net.portable(), net.score(candidates).max()
    net.first.head[-1].bias.data += 1
    assert net.score(candidates).max() == pytest.approx(before + 1, abs=1e-5)
    (tmp_path / "work").write_bytes(pickle.dumps(SimpleNamespace(scorer=scorer, candidates=candidates)))
    script = """
import pickle, sys, grasping.training.collector
work = pickle.load(open("work", "rb"))
print(work.scorer.score(work.candidates).max(), "torch" in sys.modules)
"""
    best, has_torch = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert (float(best), has_torch) == (pytest.approx(before, abs=1e-5), "False")


@pytest.mark.parametrize(("tool", "family"), [("suction_30", "generated_cups"), ("parallel_80", "generated")])
def test_a_policy_refuses_a_kind_of_tool_that_it_never_met(cli, tool, family):
    from grasping.models.checkpoint import Checkpoint

    net, is_cup = untrained(), tool.startswith("suction")
    net.meet(hands=is_cup, cups=not is_cup)
    with open("own.pth", "wb") as file:
        file.write(Checkpoint(net, ScoreCalibration(), Policy.geometric().grid).to_bytes())
    assert cli("export --load_checkpoint own.pth").status == 0
    for name in ("own.pth", "policy.onnx"):
        with pytest.raises(InputError, match=f"train one with {family} among its --gripper_types"):
            Policy.load(name).predict(view(), Gripper.load(tool))


@pytest.mark.parametrize("end", [-1, 1])
def test_the_shipped_policy_tells_a_hammer_from_its_handle(policy, gripper, end):
    """The same grip at the middle of the same handle, with and without a head 12 cm away that no finger comes near."""
    net, grip = policy.scorer, ([gripper.opening(0.05)], [(0, -0.02 * end, 0.002)], [0.0])
    handle, head = Box((0.02, 0.2, 0.02), (0, 0), 0), Box((0.08, 0.03, 0.05), (0, 0.1 * end), 0)
    crops = [
        inputs.crops_of(placed(capture_of([view(each)]).top, *grip), "adagrasp") for each in ([handle], [handle, head])
    ]
    with torch.no_grad():
        outputs = net.second(*map(torch.from_numpy, inputs.batch_of(crops)))
    (without_head, with_head), levers = (
        outputs.held[:, 0].mean(dim=1),
        outputs.load_guesses[:, 1] * dense_labels.LEVER_UNIT,
    )
    assert with_head < without_head - np.log(2)  # The odds that it holds are more than halved.
    assert end * (levers[1] - levers[0]) > 0.008  # And the weight is guessed to lie towards the head.


def test_the_choice_of_tool_follows_the_cups_own_calibration(policy, gripper):
    tools, seen = [gripper, Gripper.load("suction_30")], view([Box((0.05, 0.07, 0.04))])
    for cup_offset, name in ((-3, gripper.name), (3, "suction_30")):
        shifted = replace(policy, calibration=policy.calibration._replace(cup_offset=cup_offset))
        assert shifted.predict(seen, tools)[0].gripper == name
