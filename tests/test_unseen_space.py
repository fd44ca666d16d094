"""Space that no camera saw. Collisions are judged by PyBullet, on the raw URDF and the true boxes."""

import contextlib
from dataclasses import replace

import numpy as np
import pybullet as p
import pytest
from scipy.spatial.transform import Rotation
from support.hands import jaws, placed, save
from support.scenes import BOX, POSE, Box, K, assert_across, camera, pixel_of, render, view

import grasping
from grasping import DepthView, Gripper, Workspace

TOUCH = 0.001  # [m] A deeper overlap is a collision.


@pytest.fixture
def hand():
    return Gripper.load(save(jaws(0.08)))


def depth_of_collision(grasp, boxes):
    """The deepest overlap with any box along the move from the pregrasp pose."""
    deepest = 0.0
    with placed("hand.urdf", grasp) as raw:
        bodies = [raw.add_box(box.size, box.centre, box.degrees) for box in boxes]
        start, end = grasp.T_world_pregrasp[:3, 3], grasp.T_world_base[:3, 3]
        turn = Rotation.from_matrix(grasp.T_world_base[:3, :3]).as_quat()
        for place in np.linspace(start, end, round(np.linalg.norm(end - start) / 0.004) + 1):
            p.resetBasePositionAndOrientation(raw.hand, place, turn, physicsClientId=raw.client)
            for body in bodies:
                points = p.getClosestPoints(raw.hand, body, 0, physicsClientId=raw.client)
                deepest = max([deepest, *(-point[8] for point in points)])
    return deepest


def collisions(grasps, boxes):
    return [grasp.position for grasp in grasps if depth_of_collision(grasp, boxes) > TOUCH]


def tote(length, width, depth, at=(0, 0)):
    sides = [Box((0.006, width + 0.012, depth), (at[0] + s * (length / 2 + 0.003), at[1]), 0) for s in (-1, 1)]
    return sides + [Box((length + 0.012, 0.006, depth), (at[0], at[1] + s * (width / 2 + 0.003)), 0) for s in (-1, 1)]


def test_a_plain_scene_has_no_warning(policy, hand):
    grasps = policy.predict([view()], hand, top_k=5)
    assert len(grasps) == 5 and not grasps.warnings
    assert all(grasp.T_world_pregrasp[2, 3] - 0.06 > 0.04 + 0.015 for grasp in grasps)  # Its fingers are 60 mm long.


def test_what_a_post_beyond_the_workspace_hides_is_solid(policy, hand):
    T = camera((0.0, -0.75, 0.6))
    target, hidden = Box((0.03, 0.03, 0.03), (0.095, 0.0), 0), Box((0.05, 0.05, 0.12), (0.0, 0.0), 0)
    boxes = [target, hidden, Box((0.036, 0.03, 0.5), (0.0, -0.4), 0)]
    depth, label = render(boxes, T)
    assert (label == 0).any() and not (label == 1).any()
    grasps = policy.predict([DepthView(depth, K, T)], hand, top_k=10)
    assert grasps and max(depth_of_collision(grasp, boxes) for grasp in grasps) < TOUCH


def test_the_hand_stays_where_the_floor_is_in_view_unless_the_rest_is_declared(policy, hand):
    T, boxes = camera((0, 0.001, 0.3)), [Box(at=(0.075, 0), degrees=0), *tote(0.27, 0.27, 0.2)]
    assert not collisions(policy.predict([view(boxes, T)], hand, top_k=20), boxes)
    assert collisions(policy.predict([view(boxes, T)], hand, Workspace(clear_above=0), top_k=20), boxes)  # A lie.
    declared = policy.predict([view(boxes, T)], hand, Workspace.bin((0, 0, 0), (0.27, 0.27, 0.2), clear_above=0), 5)
    assert declared and not declared.warnings and max(depth_of_collision(grasp, boxes) for grasp in declared) < TOUCH


def test_where_a_hand_would_leave_the_view_the_reason_says_where_and_what_to_do(policy):
    T, hand = camera((0, 0.111, 0.125), (0, 0.11, 0)), Gripper.load("parallel_140")
    seen, small = view([Box((0.062, 0.062, 0.012), (0, 0.11), 45)], T), {"center": (0, 0.11, 0), "size": 0.1}
    grasps = policy.predict(seen, hand, Workspace(**small))
    assert not grasps and "could stand unseen" in grasps.reason and "clear_above" in grasps.reason
    assert policy.predict(seen, hand, Workspace(**small, clear_above=0.01))


def test_a_shelf_above_the_view_blocks_once_it_is_declared(policy, hand):
    T, shelf = camera((0, -0.25, 0.125), (0, -0.1, 0)), Box((0.6, 0.3, 0.02), (0, 0), 0, lift=0.13)
    boxes = [Box(at=(0, -0.05)), shelf]
    depth, label = render(boxes, T)
    assert not (label == 1).any()
    assert policy.predict([DepthView(depth, K, T)], hand, Workspace(clear_above=0))
    fixture = grasping.Box(shelf.centre, shelf.size)
    assert not policy.predict([DepthView(depth, K, T)], hand, Workspace(fixtures=[fixture], clear_above=0))


def test_a_masked_thing_without_depth_is_solid_and_as_the_target_gets_a_reason(policy, hand):
    boxes = [Box(at=(0.0, 0.0), degrees=0), Box((0.05, 0.05, 0.18), (0.06, 0.0), 0)]
    depth, label = render(boxes)
    depth[label == 1] = 0
    grasps = policy.predict([DepthView(depth, K, POSE, obstacle_mask=label == 1)], hand, top_k=10)
    assert grasps and max(depth_of_collision(grasp, boxes) for grasp in grasps) < TOUCH
    assert not collisions(policy.predict([DepthView(depth, K, POSE)], hand, top_k=10), boxes)
    grasps = policy.predict([DepthView(depth, K, POSE, target_mask=label == 1)], hand)
    assert not grasps and "no depth where the target mask is" in grasps.reason


@pytest.mark.parametrize("height", [0.33, 0.4])
def test_a_wrist_cameras_own_fingers_are_no_target(policy, hand, height):
    T, target = camera((0, 0.001, height)), Box(at=(0.0, 0.0))
    fingers = [Box((0.05, 0.02, 0.02), (x, 0), 0, lift=height - 0.14) for x in (-0.06, 0.06)]
    assert not policy.predict([view(fingers, T)], hand)
    grasps = policy.predict([view([target, *fingers], T)], hand, top_k=5)
    assert_across(grasps[0], target)
    assert all(grasp.position[2] < 0.04 for grasp in grasps)


def test_a_thing_in_mid_air_is_no_target_but_one_that_rests_on_two_others_is(policy, hand):
    bar = Box((0.12, 0.015, 0.015), (0.05, 0.1), 0, lift=0.08)
    assert not policy.predict([view([bar])], hand)
    piers = [Box((0.015, 0.1, 0.08), (x, 0.1), 0) for x in (-0.003, 0.103)]
    depth, label = render([bar, *piers])
    assert policy.predict([DepthView(depth, K, POSE, target_mask=label == 0)], hand)[0].position[2] > 0.03


def test_a_speck_beside_an_object_is_passed_over_but_a_small_cube_is_not(policy, hand):
    cube = Box((0.01,) * 3, (-0.08, 0.05), 10)
    depth, (row, column) = render([BOX, cube])[0], pixel_of((-0.06, -0.06, 0))
    v, u = np.indices(depth.shape)
    depth -= (0.011 * np.exp(-((v - row) ** 2 + (u - column) ** 2) / 18)).astype(np.float32)
    places = np.array([grasp.position[:2] for grasp in policy.predict([DepthView(depth, K, POSE)], hand, top_k=30)])
    speck, on_cube = (np.linalg.norm(places - at, axis=1).min() for at in ((-0.06, -0.06), cube.at))
    assert speck > 0.03 and on_cube < 0.01


def test_a_fixture_is_never_grasped_and_is_solid_even_where_it_is_not_seen(policy, hand):
    post, glass = Box((0.03, 0.03, 0.05), (-0.08, 0.05), 20), Box((0.005, 0.2, 0.15), (0.095, -0.03), 10)
    fixtures = [grasping.Box(box.centre, box.size, np.radians(box.degrees)) for box in (post, glass)]
    grasps = policy.predict([view([BOX, post])], hand, Workspace(fixtures=fixtures), top_k=20)
    assert grasps and all(np.linalg.norm(grasp.position[:2] - BOX.at) < 0.045 for grasp in grasps)
    assert max(depth_of_collision(grasp, [post, glass]) for grasp in grasps) < TOUCH


def test_top_k_gives_every_object_a_grasp_before_it_gives_one_a_second(policy, hand):
    boxes = [BOX, Box((0.055, 0.1, 0.03), (-0.08, 0.06), 0), Box((0.02, 0.02, 0.01), (0.08, 0.09))]
    grasps = policy.predict([view(boxes)], hand, top_k=3)
    nearest = [np.argmin([np.linalg.norm(grasp.position[:2] - box.at) for box in boxes]) for grasp in grasps]
    assert sorted(nearest) == [0, 1, 2] and [g.score for g in grasps] == sorted((g.score for g in grasps), reverse=True)


def test_without_a_pose_grasps_come_in_the_cameras_frame(policy, hand):
    grasps = policy.predict([DepthView(render()[0], K)], hand)
    in_world = POSE @ grasps[0].T_world_grasp
    assert_across(hand.grasp(in_world[:3, 3], np.arctan2(in_world[1, 0], in_world[0, 0]), grasps[0].width))
    assert POSE[:3, :3] @ grasps[0].approach == pytest.approx([0, 0, -1], abs=0.005)
    moved = replace(grasps[0], T_world_base=POSE @ grasps[0].T_world_base, approach=-in_world[:3, 2])
    assert depth_of_collision(moved, [BOX]) < TOUCH


def random_scene(rng):
    """A few targets, and any of: tall neighbours, posts, walls, things without depth, and dropouts."""

    def somewhere(low, high, spread, **options):
        return Box(
            tuple(rng.uniform(low, high)), tuple(rng.uniform(-spread, spread, 2)), rng.uniform(0, 180), **options
        )

    tilt, azimuth, distance = rng.uniform(0, 0.8), rng.uniform(0, 2 * np.pi), rng.uniform(0.3, 0.85)
    side = np.array([np.cos(azimuth), np.sin(azimuth)])
    eye = np.append(side * np.sin(tilt), np.cos(tilt)) * distance
    boxes = [somewhere((0.015, 0.02, 0.015), (0.05, 0.08, 0.06), 0.09) for _ in range(rng.integers(1, 4))]
    tall = [somewhere((0.02, 0.02, 0.06), (0.07, 0.07, 0.2), 0.14) for _ in range(rng.integers(3))]
    boxes += tall
    if rng.random() < 0.5:
        place = eye[:2] * rng.uniform(0.3, 0.8) + rng.uniform(-0.08, 0.08, 2)
        boxes.append(Box((0.04, 0.04, rng.uniform(0.3, 0.8) * eye[2]), tuple(place), rng.uniform(0, 90)))
    if rng.random() < 0.4:
        boxes += tote(*rng.uniform((0.26, 0.26, 0.08), (0.45, 0.4, min(0.25, eye[2] - 0.05))))
    T = camera(eye, (*rng.uniform(-0.04, 0.04, 2), 0))
    depth, label = render(boxes, T)
    mask = None
    if tall and rng.random() < 0.5:
        is_clear = label == boxes.index(tall[0])
        depth[is_clear] = 0
        if is_clear.any() and rng.random() < 0.5:
            mask = is_clear
    v, u = np.indices(depth.shape)
    for row, column, radius in rng.integers((0, 0, 2), (480, 640, 25), (rng.integers(12), 3)):
        depth[(v - row) ** 2 + (u - column) ** 2 < radius**2] = 0
    return boxes, DepthView(depth, K, T, obstacle_mask=mask)


@pytest.mark.parametrize("scenes", [15, pytest.param(200, marks=pytest.mark.soak)])
def test_no_grasp_collides(policy, hand, scenes):
    offered = 0
    for seed in range(scenes):
        boxes, seen = random_scene(np.random.default_rng(seed))
        with contextlib.suppress(grasping.InputError):  # Walls may hide the whole table.
            grasps = policy.predict([seen], hand, top_k=5, max_tilt=0.8 if seed % 4 == 3 else 0.0)
            assert not collisions(grasps, boxes), seed
            offered += len(grasps)
    assert offered > scenes
