"""From a depth image to a lift, with a Panda arm in a plain PyBullet scene. Add --gui to watch."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pybullet as p
import pybullet_data
from scipy.spatial.transform import Rotation

from grasping import DepthView, Gripper, Policy, Workspace

GUI = "--gui" in sys.argv
URDF = Path(pybullet_data.getDataPath(), "franka_panda/panda.urdf")
ARM, HAND, FINGERS = range(7), 8, {"panda_finger_joint1": 9, "panda_finger_joint2": 10}

p.connect(p.GUI if GUI else p.DIRECT)
p.setGravity(0, 0, -9.81)
p.loadURDF(str(Path(pybullet_data.getDataPath(), "plane.urdf")))
robot = p.loadURDF(str(URDF), useFixedBase=True)
for joint, angle in zip(ARM, (0, -0.8, 0, -2.4, 0, 1.6, 0.8), strict=True):
    p.resetJointState(robot, joint, angle)
shape = p.createCollisionShape(p.GEOM_BOX, halfExtents=(0.015, 0.035, 0.02))
block = p.createMultiBody(0.1, shape, -1, (0.53, -0.04, 0.02), p.getQuaternionFromEuler((0, 0, 0.5)))

# 1. A depth image. OpenGL's camera has y up and z backward, and its depth buffer is not in metres.
width, height, near, far = 320, 240, 0.1, 2.0
view_matrix = p.computeViewMatrix((0.75, 0, 0.5), (0.5, 0, 0), (0, 0, 1))
projection = p.computeProjectionMatrixFOV(45, width / height, near, far)
buffer = np.reshape(
    p.getCameraImage(width, height, view_matrix, projection, renderer=p.ER_TINY_RENDERER)[3], (height, width)
)
focal = height / 2 / np.tan(np.radians(45 / 2))
view = DepthView(
    far * near / (far - (far - near) * buffer),
    [[focal, 0, width / 2], [0, focal, height / 2 - 1], [0, 0, 1]],
    np.linalg.inv(np.reshape(view_matrix, (4, 4)).T) @ np.diag([1, -1, -1, 1]),
)

# 2. A grasp. The description picks the hand out of the whole arm's URDF.
with tempfile.TemporaryDirectory() as folder:
    description = Path(folder, "panda.toml")
    description.write_text(f"urdf = '{URDF}'\nbase_link = 'panda_hand'\n")
    gripper = Gripper.load(description)
(grasp,) = Policy.load().predict([view], gripper, workspace=Workspace(center=(0.5, 0, 0), size=0.3))


# 3. A lift.
def move(above, fingers, steps):
    turn = Rotation.from_matrix(grasp.T_world_base[:3, :3]).as_quat()
    place = grasp.T_world_base[:3, 3] + (0, 0, above)
    angles = p.calculateInverseKinematics(robot, HAND, place, turn, maxNumIterations=200, residualThreshold=1e-5)
    p.setJointMotorControlArray(robot, ARM, p.POSITION_CONTROL, angles[:7])
    for name, joint in FINGERS.items():
        p.setJointMotorControl2(robot, joint, p.POSITION_CONTROL, fingers[name], force=gripper.force, maxVelocity=0.1)
    for _ in range(steps):
        p.stepSimulation()
        time.sleep(GUI / 240)


path = np.linspace(0.15, 0, 30)
move(path[0], grasp.joints, 240)
for above in path:
    move(above, grasp.joints, 10)
move(0, grasp.joints_closed, 160)
for above in path[::-1]:
    move(above, grasp.joints_closed, 10)

lifted = p.getBasePositionAndOrientation(block)[0][2] - 0.02
print(f"{'Lifted' if lifted > 0.1 else 'Dropped'} the block: {lifted:.2f} m up, with a score of {grasp.score:.2f}.")
sys.exit(lifted < 0.1)
