"""The layouts and the objects that only training has, and the marks that its gaps leave on a height map."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import POSE, Box, K, capture_of, render, view

from grasp_envs.geometry.convex import all_vertices, box
from grasp_envs.geometry.transforms import from_quaternion
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.roughening import roughened
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.layouts import packed_goods, stacked_goods
from grasping import DepthView
from grasping.simulators import load_sampler
from grasping.training.curriculum import draw_lone_object
from grasping.training.settings import Settings

ROOM = (0.3, 0.24)
seeds = given(seed=st.integers(0, 10**6))
few = settings(max_examples=25, deadline=None, derandomize=True)


def corners_of(solids, poses):
    return [all_vertices(solids[n].pieces) @ from_quaternion(state[3:]).T + state[:3] for n, state in poses.items()]


@few
@seeds
def test_goods_in_rows_stand_apart_on_the_floor_within_their_room(seed):
    rng = np.random.default_rng(seed)
    article = ObjectSet("train").draw_packable(rng)
    poses = packed_goods(article, ROOM, rng)
    for corners in corners_of([article] * len(poses), poses):
        assert (
            corners[:, 2].min() == pytest.approx(0, abs=1e-9) and (np.abs(corners[:, :2]) <= np.divide(ROOM, 2)).all()
        )
    for one, other in combinations(poses.values(), 2):
        assert (np.abs((one[:3] - other[:3]) @ from_quaternion(one[3:])) > article.sides).any()


@few
@seeds
def test_each_article_of_a_stack_lies_just_above_the_last_within_their_room(seed):
    rng = np.random.default_rng(seed)
    articles, top = [ObjectSet("train").draw_packable(rng) for _ in range(3)], 0
    for corners in corners_of(articles, stacked_goods(articles, ROOM, rng)):
        assert -1e-9 < corners[:, 2].min() - top < 0.002 and (np.abs(corners[:, :2]) < np.divide(ROOM, 2) + 1e-9).all()
        top = corners[:, 2].max()


@few
@seeds
def test_a_roughened_object_keeps_its_size_and_its_weight_and_has_no_crack(seed):
    rng = np.random.default_rng(seed)
    (solid,) = ObjectSet("train", large=True, stock_share=0.3).draw(1, rng)
    rough = roughened(solid, rng)
    assert rough.mass == solid.mass and len(solid.pieces) <= len(rough.pieces) <= len(solid.pieces) + 2
    assert rough.sides == pytest.approx(solid.sides, abs=0.015)
    for piece in solid.pieces:
        middle = piece.vertices.mean(axis=0)
        inside = middle + 0.5 * (rng.dirichlet(np.full(len(piece.vertices), 0.2), 50) @ piece.vertices - middle)
        outside_by = [(inside @ each.planes[:, :3].T - each.planes[:, 3]).max(axis=1) for each in rough.pieces]
        assert np.min(outside_by, axis=0).max() < 0.001


def test_a_roughened_box_has_no_parallel_faces():
    solid = roughened(Solid.of("box", [box([0.04, 0.06, 0.1])]), np.random.default_rng(0))
    normals = np.vstack([piece.planes[:, :3] for piece in solid.pieces])
    assert (normals @ normals.T).min() > -1 + 1e-7


def test_a_lone_object_is_for_a_hand_and_lasts_one_step():
    flags = Settings()
    sampler = load_sampler(flags, flags.scene_settings(), "train")
    for seed in range(4):
        episode = draw_lone_object(sampler, flags, np.random.default_rng(seed)).episode
        assert (len(episode.scene.solids), episode.max_steps, episode.grippers[0].is_cup) == (1, 1, False)


@pytest.mark.parametrize("flags", [{"target_num": 3}, {"pile": True}, {"narrow": True}, {"pushes": True}])
def test_a_run_that_asks_for_certain_scenes_gets_no_lone_objects(flags):
    assert Settings(scenes_per_epoch=8).lone_scenes == 4 and Settings(scenes_per_epoch=8, **flags).lone_scenes == 0


@pytest.mark.parametrize("degrees", [0, 25, 70])
def test_a_slit_that_is_narrower_than_a_cell_is_marked(degrees):
    middle = Box((0.046, 0.06, 0.03), (0.02, -0.02), degrees)
    bars = [Box((0.022, 0.06, 0.03), middle.at + middle.rotation[:2, 0] * x, degrees) for x in (-0.012, 0.012)]
    top = capture_of([view(bars)]).top
    places = top.position(*np.nonzero(top.gaps)) + top.center[:2]
    across, along, _ = middle.local(np.column_stack([places, np.zeros(len(places))])).T
    assert np.abs(across).max() < 0.003 and np.ptp(along) > 0.035


@pytest.mark.parametrize("noise", [0, 0.001, 0.002])
def test_noise_on_a_whole_face_is_not_taken_for_slits(noise):
    depth = render([Box((0.12, 0.1, 0.03), (0, 0))])[0]
    top = capture_of([DepthView(depth + np.random.default_rng(0).normal(0, noise, depth.shape), K, POSE)]).top
    assert top.gaps is None or top.gaps.sum() < 15  # Of the face's 3,000 cells.
