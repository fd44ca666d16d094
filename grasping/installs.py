"""Tells a user of the light install, which has neither torch nor PyBullet, when a task needs the full one."""

from importlib.util import find_spec

from grasp_envs.errors import require

FULL_INSTALL = "Get the full install: `pip install .` in a checkout of grasping, in an environment of its own."
ONLY_IN_FULL_INSTALL = ("torch", "pybullet", "pybullet_data", "onnx", "tensorboardX", "gymnasium")


def has(module: str) -> bool:
    return find_spec(module) is not None


def require_installed(what: str, *modules: str) -> None:
    """Refuse the task that `what` names, unless all of these modules can be imported."""
    missing = " and ".join(module for module in modules if not has(module))
    require(not missing, f"{what} needs {missing}, which the light install lacks. {FULL_INSTALL}")


def missing_for_an_arm() -> list[str]:
    """Name the packages of the extra named `arm` that are not installed."""
    return [module for module in ("mujoco", "ompl") if not has(module)]


def require_arm_extra() -> None:
    """Refuse to plan for an arm without those packages."""
    missing = " and ".join(missing_for_an_arm())
    require(not missing, f"planning for an arm needs {missing}. Install them with: pip install mujoco ompl")
