"""A Panda arm empties a tote in a plain PyBullet scene. Usage: panda_tote.py [SEED [OBJECTS]] [--gui]"""

import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pybullet as p
import pybullet_data
from pybullet_utils.bullet_client import BulletClient

from grasping import Box, DepthView, Gripper, Picker, Policy, Workspace

GUI, numbers = "--gui" in sys.argv, [int(word) for word in sys.argv[1:] if word != "--gui"]
rng, count = np.random.default_rng(numbers[0] if numbers else 0), numbers[1] if len(numbers) > 1 else 10
DATA, ARM, HAND, FINGERS, TORQUES = pybullet_data.getDataPath(), range(7), 8, (9, 10), [87] * 4 + [12] * 3
URDF, READY, BESIDE = f"{DATA}/franka_panda/panda.urdf", [0, 0, 0, -1.9, 0, 1.9, 0.8], [1.1, 0, 0, -1.9, 0, 1.9, 0.8]
CAMERA = p.computeViewMatrix((0.5, 0, 0.7), (0.5, 0, 0), (0, 1, 0)), p.computeProjectionMatrixFOV(50, 1, 0.1, 2)
K, POSE = [[429, 0, 200], [0, 429, 199], [0, 0, 1]], [[1, 0, 0, 0.5], [0, -1, 0, 0], [0, 0, -1, 0.7], [0, 0, 0, 1]]
tote = Workspace.bin(center=(0.5, 0, 0.006), size=(0.4, 0.3, 0.14), clear_above=0.14)  # Its inside, in metres.
with tempfile.TemporaryDirectory() as folder:  # The hand, out of the whole URDF. The arm's joints are 0.11 m wide.
    Path(folder, "hand.toml").write_text(f"urdf='{URDF}'\nbase_link='panda_hand'\nforce=40\nwrist_diameter=0.11")
    gripper = Gripper.load(Path(folder, "hand.toml"))
world, model = BulletClient(p.GUI if GUI else p.DIRECT), BulletClient(p.DIRECT)  # The arm plans in its own model.
for scene in (world, model):
    robot, ground, parts = scene.loadURDF(URDF, useFixedBase=True), scene.loadURDF(f"{DATA}/plane.urdf"), []
    for box in (Box((0.5, 0, 0.003), (0.412, 0.312, 0.006)), *tote.fixtures):  # The tote's floor and walls.
        shape = scene.createCollisionShape(p.GEOM_BOX, halfExtents=np.divide(box.size, 2))
        parts.append(scene.createMultiBody(0, shape, basePosition=box.center))
world.setGravity(0, 0, -9.81)


def plan(grasp):
    """Joint angles down through the pregrasp to the grasp, or [] if out of reach. The Picker keeps the hand clear."""
    start, end, path = grasp.T_world_pregrasp[:3, 3], grasp.T_world_base[:3, 3], [READY]
    model.resetJointStatesMultiDof(robot, ARM, np.c_[READY])
    for place in (*np.linspace((*start[:2], 0.48), start, 5), *np.linspace(start, end, 15)):
        path.append(model.calculateInverseKinematics(robot, HAND, place, grasp.quaternion, maxNumIterations=200)[:7])
        model.resetJointStatesMultiDof(robot, ARM, np.c_[list(path[-1])])
        low, high = np.transpose([model.getJointInfo(robot, joint)[8:10] for joint in ARM])
        missed = np.linalg.norm(model.getLinkState(robot, HAND)[4] - place) > 0.001
        touches = any(point[3] < HAND for part in parts for point in model.getClosestPoints(robot, part, 0.005))
        if missed or touches or (np.clip(path[-1], low, high) != path[-1]).any():
            return []
    return path


def move(path, fingers, pause=0):
    """Drive the motors through these joint angles at up to 1.2 rad/s, and then wait for some steps."""
    for joint, value in zip(FINGERS, fingers, strict=True):
        world.setJointMotorControl2(robot, joint, p.POSITION_CONTROL, value, force=gripper.force, maxVelocity=0.1)
    lines = [np.linspace(a, b, int(200 * np.abs(np.subtract(a, b)).max()) + 2) for a, b in pairwise(path)]
    for angles in [*(angles for line in lines for angles in line), *[path[-1]] * pause]:
        world.setJointMotorControlArray(robot, ARM, p.POSITION_CONTROL, angles, forces=TORQUES)
        world.stepSimulation()
        time.sleep(GUI / 240)


world.resetJointStatesMultiDof(robot, ARM, np.c_[BESIDE])  # Out of the camera's way, where things are dropped.
for number in rng.choice(range(900, 1000), count, replace=False):  # No policy was trained on these.
    place, turn = rng.uniform((0.39, -0.06, 0.2), (0.61, 0.06, 0.2)), p.getQuaternionFromEuler(rng.uniform(-3, 3, 3))
    world.loadURDF(f"{DATA}/random_urdfs/{number}/{number}.urdf", place, turn)
    move([BESIDE], (0.04, 0.04), pause=150)
picker, outcomes = Picker(Policy.load(), gripper, tote, max_tilt=0.8, reachable=plan), []
while len(outcomes) < 2 * count:
    buffer = np.reshape(world.getCameraImage(400, 400, *CAMERA, renderer=p.ER_TINY_RENDERER)[3], (400, 400))
    if not (grasp := picker.next(DepthView(0.2 / (2 - 1.9 * buffer), K, POSE))):  # From OpenGL's depth to metres.
        break
    path = [BESIDE, *plan(grasp)]
    move(path, grasp.joints.values(), pause=40)  # Go in, close, and come back the same way.
    move(path[-1:], grasp.joints_closed.values(), pause=120)
    move(path[::-1], grasp.joints_closed.values(), pause=40)
    outcomes.append(sum(world.getJointState(robot, joint)[0] for joint in FINGERS) > 0.003)  # Is anything held?
    picker.report(outcomes[-1])
    move([BESIDE], (0.04, 0.04), pause=120)  # Let go.
cleared = sum(world.getBasePositionAndOrientation(body)[0][1] > 0.16 for body in range(world.getNumBodies()))
print(f"Cleared {cleared} of {count} in {len(outcomes)} motions ({picker.reason or 'out of motions'}).")
