"""From names to model classes. A file never makes us import code: only the user's own `--model` does."""

import os
import pkgutil
import re
import sys
from collections.abc import Callable

from grasp_envs.errors import InputError, require
from grasping.models.cross_convolution.model import CrossConvolution
from grasping.models.model import Model
from grasping.models.scorer import ModelType
from grasping.models.two_stage.model import TwoStage

ModelClass = Callable[[ModelType], Model]
DEFAULT: ModelClass = TwoStage
_BUILT_IN: tuple[ModelClass, ...] = (CrossConvolution, TwoStage)
_MEMBERS = (
    "architecture",
    "score",
    "examples",
    "forward",
    "loss",
    "answers",
    "costs",
    "decays",
    "portable",
    "state_dict",
)


def import_model(name: str) -> ModelClass:
    """The class that `package.module:Class` names. The module may lie in the current folder."""
    require(re.fullmatch(r"\w+(\.\w+)*:\w+", name), f"--model must be package.module:Class, not '{name}'.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        model_class: ModelClass = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--model {name} cannot be imported: {error}.") from error
    missing = [member for member in _MEMBERS if not hasattr(model_class, member)]
    require(not missing, f"--model {name} is not a Model: it lacks {', '.join(missing)}.")
    return model_class


def find_architecture(architecture: object, model: str | None) -> ModelClass | None:
    """The user's class or a built-in one, whichever has this name."""
    candidates = (import_model(model), *_BUILT_IN) if model else _BUILT_IN
    return next((each for each in candidates if architecture_of(each) == architecture), None)


def architecture_of(model_class: ModelClass) -> str:
    return str(getattr(model_class, "architecture"))  # noqa: B009
