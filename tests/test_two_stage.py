"""The architecture `two-stage-1`, which stored checkpoints act by and go on training."""

import pickle
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import expit, logit
from support.attempts import stored
from support.scenes import BOX, Box, capture_of, placed, view

from grasp_envs.attempt import GraspedObject
from grasp_envs.grasp import Outcome
from grasp_envs.grippers.opening import NOTHING
from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.candidates import find_candidates
from grasping import Gripper, Policy
from grasping.models.model import Labels
from grasping.models.scorer import ScoreCalibration
from grasping.models.stored.features import features_of, lattice_of
from grasping.models.stored.two_stage import rescored
from grasping.models.stored.two_stage_inputs import batch_of, grasp_rows
from grasping.models.stored.two_stage_model import TwoStage

YAWS = np.arange(8) * np.pi / 4 + 0.1  # Off the cells' borders, where rounding could go either way.
BOXES = [BOX, Box((0.05, 0.02, 0.07), (-0.02, 0.01), 80), Box((0.02,) * 3, (-0.12, 0.12))]
SLANT = -np.array([0.3, 0.4, np.sqrt(0.75)])


@pytest.fixture(scope="module")
def capture():
    return capture_of([view(BOXES)])


def model(model_type="adagrasp"):
    torch.manual_seed(0)
    return TwoStage(model_type)


def candidates_in(seen, name="three_finger"):
    gripper = Gripper.load(name)
    openings = Policy.geometric().grid.openings(gripper)[-2:]
    return find_candidates(seen, openings, YAWS, shift=0.0007)


def some_examples(net, candidates, count=30):
    chosen = np.linspace(0, len(candidates) - 1, count).astype(int)
    return chosen, net.examples(candidates.only(chosen))


@pytest.mark.parametrize(
    ("model_type", "tool", "is_tilted"),
    [
        ("adagrasp", "three_finger", False),
        ("adagrasp", "parallel_80", True),
        ("adagrasp", "suction_30", False),
        ("adagrasp_init_only", "three_finger", False),
        ("scene_only", "three_finger", False),
    ],
)
def test_numpy_on_a_whole_scene_gives_what_torch_gives_on_crops(capture, model_type, tool, is_tilted):
    net, candidates = model(model_type), candidates_in(capture.project(SLANT) if is_tilted else capture.top, tool)
    chosen, examples = some_examples(net, candidates)
    with torch.no_grad():
        coarse, fine = net.both_stages(net.batch(examples))
    features = features_of(candidates)
    dense = net.scorer()._first_stage(
        candidates, lattice_of(candidates), features.fingers, grasp_rows(candidates, features)
    )
    assert min(dense.std(), fine.held.mean(dim=1).std()) > 0.01
    np.testing.assert_allclose(dense[chosen], coarse, atol=2e-3)
    np.testing.assert_allclose(
        net.forecast(candidates.only(chosen)).disagreement, fine.held - fine.held.mean(dim=1, keepdim=True), atol=1e-4
    )
    scores = net.score(candidates)
    best = net.examples(candidates.only([scores.argmax()]))
    assert scores.max() == pytest.approx(net(best).item() - net.penalties(best)[0], abs=1e-4)


def test_turning_the_scene_by_90_degrees_turns_the_scores(capture):
    turned = HeightMap(capture.top.center, np.rot90(capture.top.maps, -1, (1, 2)).copy())  # Rows run along +y.
    net, candidates = model(), candidates_in(capture.top)
    chosen, examples = some_examples(net, candidates)
    some = candidates.only(chosen)
    moved = replace(
        some, height_map=turned, position=some.position[:, [1, 0, 2]] * (-1, 1, 1), yaw=some.yaw + np.pi / 2
    )
    own, other = net.outputs(examples), net.outputs(net.examples(moved))
    assert (own - other).abs().mean() < 0.05 * own.std(dim=0).mean()


def test_a_mirrored_example_is_that_of_the_mirrored_scene(capture, gripper):
    seen, opening = capture.project(SLANT), gripper.opening(0.08)
    flipped = replace(seen, maps=seen.maps[:, ::-1].copy(), table=seen.table * (1, -1, 1))
    candidates = candidates_in(seen, "parallel_80")
    (x, y, z), yaw = candidates.position[len(candidates) // 3], candidates.yaw[len(candidates) // 3]
    own = model().examples(placed(seen, [opening], [(x, y, z)], [yaw]))
    other = model().examples(placed(flipped, [opening], [(x, -y, z)], [-yaw]))

    def flat(examples, flips=None):
        *images, features = batch_of(examples, "adagrasp", flips)
        return [*images[:2], features.fingers, features.grasp]

    for plain, mirrored, expected in zip(flat(own), flat(own, np.array([[False], [True]])), flat(other), strict=True):
        assert np.abs(mirrored - expected).mean() < 0.1 * np.abs(plain - expected).mean()


def test_gravity_on_a_slant_is_as_worked_by_hand(capture, gripper):
    """The grid's x runs the way that the hand leans, and gravity pulls that way by the sine of the tilt."""
    examples = model().examples(
        placed(capture.project(SLANT), [gripper.opening(0.08)] * 2, np.zeros((2, 3)), (0, np.pi / 2))
    )
    along, across = batch_of(examples, "adagrasp").rows.fingers[..., -2:] / 2
    np.testing.assert_allclose([along, across], [[[0.5, 0], [-0.5, 0]], [[0, 0.5]] * 2], atol=1e-6)


def test_the_second_stage_sees_the_far_end_of_a_long_object(gripper):
    """The same grip on the same handle, with and without a head 12 cm away that no finger comes near."""
    handle, head = Box((0.02, 0.2, 0.02), (0, 0), 0), Box((0.08, 0.03, 0.05), (0, 0.1), 0)
    grip = [gripper.opening(0.05)], [(0, -0.02, 0.002)], [0.0]
    bare, hammer = (
        model().examples(placed(capture_of([view(boxes)]).top, *grip))[0] for boxes in ([handle], [handle, head])
    )
    rows, columns = np.nonzero(hammer.wide[..., 1] > bare.wide[..., 1] + 20)
    assert (rows.mean(), columns.mean()) == pytest.approx((17.5 + 0.12 / 0.008, 17.5), abs=0.7)
    assert abs(np.subtract(*model()([bare, replace(bare, wide=hammer.wide)]).tolist())) > 1e-4


@pytest.mark.parametrize(
    ("model_type", "sees_open", "sees_closed"),
    [("adagrasp", True, True), ("adagrasp_init_only", True, False), ("scene_only", False, False)],
)
def test_each_model_type_sees_what_it_should_of_the_gripper(capture, gripper, model_type, sees_open, sees_closed):
    net, own, other = model(model_type), gripper.opening(gripper.max_width), Gripper.load("angular_100")
    blind = replace(own, undersides=np.stack([own.undersides[0], np.full_like(own.undersides[1], NOTHING)]))
    openings = (own, other.opening(other.max_width), blind)
    examples = net.examples(placed(capture.top, openings, [(*BOX.at, 0.01)] * 3, [0.5] * 3))
    base, *changed = net.outputs(examples)[:, :2]  # Both stages.
    assert [((each - base).abs() > 1e-5).tolist() for each in changed] == [[sees_open] * 2, [sees_closed] * 2]


def test_the_shortlist_reaches_every_object_and_its_best_comes_first(capture):
    """The first stage much prefers the first box, and the second stage the small one in the corner."""
    candidates, asked = candidates_in(capture.top, "parallel_80"), []
    distances = [np.linalg.norm(candidates.position[:, :2] - box.at, axis=1) for box in (BOX, BOXES[2])]
    coarse = (5 * (distances[0] < 0.06) - 10 * distances[1]).astype(np.float32)

    def fine(numbers):
        asked.extend(numbers)
        return -100 * distances[1][numbers]

    logits = rescored(candidates, lattice_of(candidates), coarse, fine, sure=np.inf)
    assert len(set(asked)) == len(asked) <= 104 < len(candidates)
    assert logits.argmax() in asked and distances[1][logits.argmax()] < 0.01
    rest = np.setdiff1d(np.arange(len(candidates)), asked)
    assert np.ptp((logits - coarse)[rest]) < 1e-4


def test_a_grasp_tells_its_outcomes_and_how_far_the_heads_disagree(gripper):
    """With constant heads, all can be worked by hand."""
    net = model()
    constants = {f"held_{n}": [n - 2.0] for n in range(5)} | {"endings": [0, -np.log(3), 99, -99, 0, 0]}
    for name, biases in constants.items():
        net.stacks[name][-1].weight.data.zero_()
        net.stacks[name][-1].bias.data[:] = torch.tensor(biases)
    (grasp,) = Policy(net, ScoreCalibration()).predict([view()], gripper)
    held = grasp.score
    assert grasp.uncertainty == pytest.approx(expit(logit(held) + np.arange(-2, 3)).std(), abs=1e-4)
    assert grasp.outcomes == pytest.approx(
        {"held": held, "slipped": (1 - held) / 2, "collided": (1 - held) / 4, "disturbed": held}
    )


def test_a_network_that_adds_nothing_chooses_what_the_rule_does(capture):
    net, candidates = model(), candidates_in(capture.top, "suction_30")
    for name in ("coarse_head", *(f"held_{n}" for n in range(5))):
        for values in net.stacks[name][-1].parameters():
            values.data.zero_()
    assert net.score(candidates).argmax() == Policy.geometric().scorer.score(candidates).argmax()


def test_the_labels_of_an_attempt_are_in_the_grasps_frame(finished_run):
    attempt = next(each for each in stored(finished_run / "replay_buffer") if each.success)
    assert Labels.of(attempt).raised > 0.1 and 0.001 < Labels.of(attempt).mass < 3
    labels = GraspedObject(np.array([0.1, 0.25, 0.03]), 0.5, 0.0, 0.0).to_labels()
    pose = {"position": np.array([0.1, 0.2, 0.01]), "yaw": np.pi / 2, "approach": np.array([0, 0, -1.0])}
    own = Labels.of(replace(attempt, labels=labels, moved=np.array([0.001, 0.05]), **pose))
    assert (*own.lever, own.disturbed) == pytest.approx((0.05, 0, 0.02, 1), abs=1e-6)


def test_heads_learn_each_outcome_and_disagree_most_on_what_they_have_not_seen(capture):
    net, candidates = model(), candidates_in(capture.top, "parallel_80")
    chosen, examples = some_examples(net, candidates, 24)
    endings = [Outcome.SUCCESS, Outcome.SLIPPED, Outcome.COLLISION] * 2
    draws = np.random.default_rng(0).integers(2**63, size=(60, 6)).tolist()
    unknown = {"lever": (np.nan,) * 3, "mass": np.nan, "raised": np.nan, "turned": np.nan}
    adam = torch.optim.Adam(net.parameters(), 2e-3)
    for step in draws:
        labels = [Labels(end, float(n < 3), draw=step[n], **unknown) for n, end in enumerate(endings)]
        adam.zero_grad()
        net.loss(examples[::4], labels, None)[0].backward()
        adam.step()
    logits, forecast = net(examples).detach().numpy(), net.forecast(candidates.only(chosen))
    outcomes = forecast.outcomes(ScoreCalibration().probability(logits))
    learned = {name: (values[::4] > 0.5).astype(int).tolist() for name, values in outcomes.items()}
    assert learned == {
        "held": [1, 0, 0] * 2,
        "slipped": [0, 1, 0] * 2,
        "collided": [0, 0, 1] * 2,
        "disturbed": [1, 1, 1, 0, 0, 0],
    }
    doubts = forecast.uncertainty(logits)
    assert np.delete(doubts, np.s_[::4]).mean() > 3 * doubts[::4].mean()


def test_a_portable_copy_scores_the_same_in_a_process_without_torch(capture, tmp_path):
    scorer, candidates = model().portable(), candidates_in(capture.top)
    (tmp_path / "work").write_bytes(pickle.dumps(SimpleNamespace(scorer=scorer, candidates=candidates)))
    script = """
import pickle, sys, grasping.training.collector
work = pickle.load(open("work", "rb"))
print(work.scorer.score(work.candidates).max(), "torch" in sys.modules)
"""
    best, has_torch = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert (float(best), has_torch) == (pytest.approx(scorer.score(candidates).max(), abs=1e-5), "False")
