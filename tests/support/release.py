"""What a release offers and does, asked through its public API and its commands alone.

`python -m support.release FOLDER`, run with a release on the path, records that beside FOLDER/policy.pth.
"""

import contextlib
import inspect
import io
import json
import pkgutil
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import trimesh

from grasping import DepthView, Gripper, Policy, Workspace
from grasping.cli import main
from support.scenes import BOX, POSE, Box, K, camera, render, view

CALLABLES = (
    "grasping:DepthView", "grasping:Grasp", "grasping:Grasp.to_dict", "grasping:Gripper.load", "grasping:Gripper.grasp",
    "grasping:Policy.load", "grasping:Policy.predict", "grasping:ReplayBuffer.open", "grasping:ReplayBuffer.add",
    "grasping:ReplayBuffer.__len__", "grasping:Workspace", "grasp_envs.gym:GraspEnv", "grasp_envs.gym:DiscreteGrasps",
)  # fmt: skip
COMMANDS = (
    "train", "evaluate", "predict", "gripper check", "objects check", "replay info", "replay verify", "replay merge",
    "replay split",
)  # fmt: skip
EVALUATIONS = {
    "five objects": "--n_test 3",
    "obstacles and noise": "--n_test 2 --target_num 2 --obstacle_num 2 --noise sensor --seed 1",
    "the rule": "--n_test 2 --target_num 3 --seed 2 --policy geometric",
}


def run(*words):
    """What the command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main([str(word) for word in words])
    return output.getvalue()


def result_of(command, *paths):
    Path("result.json").unlink(missing_ok=True)
    run(*command.split(), *paths, "--json", "result.json")
    return json.loads(Path("result.json").read_text())


def predictions(checkpoint):
    policy, tall, flat = Policy.load(checkpoint), Box((0.05, 0.02, 0.07), (-0.02, 0.01), 80), Box((0.1, 0.05, 0.012))
    depth, label = render([BOX, tall])
    shift = np.eye(4)
    shift[:3, 3] = 0.5, -0.2, 0.1
    cases = {
        "a box": ([view()], ["parallel_80"], None, 5),
        "a flat box, three fingers": ([view([flat])], ["three_finger"], None, 3),
        "a tight fit": ([view([Box((0.072, 0.1, 0.04))])], ["parallel_80"], None, 1),
        "two views": ([view([BOX, tall]), view([BOX, tall], camera((-0.2, 0.3, 0.5)))], ["angular_100"], None, 1),
        "an obstacle": ([DepthView(depth, K, POSE, obstacle_mask=label == 1)], ["parallel_140"], None, 1),
        "two grippers, elsewhere": (
            [DepthView(depth, K, shift @ POSE)],
            ["parallel_40", "four_finger"],
            Workspace((0.5, -0.2, 0.1), (0.3, 0.4)),
            1,
        ),
    }
    return {
        name: [each.to_dict() for each in policy.predict(views, list(map(Gripper.load, grippers)), workspace, top_k)]
        for name, (views, grippers, workspace, top_k) in cases.items()
    }


def evaluation(name, checkpoint):
    policy = () if "--policy" in EVALUATIONS[name] else ("--load_checkpoint", checkpoint)
    return result_of(f"evaluate --num_envs 1 --gpu -1 {EVALUATIONS[name]}", *policy)["records"]


def arguments():
    """For each callable, its parameters in order: name, kind, and the default or null."""
    return {
        name: [
            [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
            for each in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
        ]
        for name in CALLABLES
    }


def attributes(checkpoint):
    gripper = Gripper.load("parallel_80")
    grasps = Policy.load(checkpoint).predict([view()], gripper)
    named = {"grasping": sys.modules["grasping"], "Gripper": gripper, "Grasps": grasps, "Grasp": grasps[0]}
    return named | {"DepthView": view(), "Workspace": Workspace()}


def flags():
    """For each command, its flags, and the choices of those that have any."""
    texts = {command: run(*command.split(), "--help") for command in COMMANDS}
    choices = r"(--\w+) (?:\{None\}\|)?\{([\w,]+,\w+)\}"
    return {
        command: sorted(
            {*re.findall(r"--\w+", text)}
            | {f"{flag} {word}" for flag, words in re.findall(choices, text) for word in words.split(",")}
        )
        for command, text in texts.items()
    }


def keys(value, path=""):
    """The path of every key. A star stands for names that come from the data."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if not isinstance(value, dict):
        return set()
    is_data = re.search(r"\.(by_\w+|joints\w*|failures|outcomes|sources|grippers)$", path)
    paths = {name: f"{path}.{'*' if is_data else name}" for name in value}
    return {key for name, item in value.items() for key in (paths[name], *keys(item, paths[name]))}


def json_keys(run_folder):
    """`run_folder` holds a finished training run."""
    np.save("depth.npy", render()[0])
    np.savetxt("K.txt", K)
    np.savetxt("T.txt", POSE)
    Path("parts").mkdir()
    trimesh.creation.box((0.02, 0.03, 0.04)).export("parts/box.stl")
    Path("parts/empty.obj").touch()
    results = {
        "evaluate": result_of("evaluate --n_test 1 --target_num 3 --num_envs 1 --policy random"),
        "predict": result_of("predict --depth depth.npy --intrinsics K.txt --pose T.txt --gripper parallel_80"),
        "gripper check": result_of("gripper check parallel_80"),
        "objects check": result_of("objects check parts"),
        "replay info": result_of("replay info", run_folder),
        "replay merge": result_of("replay merge --out merged", run_folder),
        "replay split": result_of("replay split --out divided", run_folder),
        "args.txt": json.loads(Path(run_folder, "args.txt").read_text()),
        "metrics.jsonl": json.loads(Path(run_folder, "metrics.jsonl").read_text().splitlines()[-1]),
    }
    return {name: sorted(keys(result)) for name, result in results.items()}


def record(folder):
    checkpoint = folder / "policy.pth"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run(*"train --epoch 2 --num_envs 2 --num_vis 0".split())  # noqa: SIM905
        interface = {"arguments": arguments(), "flags": flags(), "json_keys": json_keys("exp/default")}
        results = {"predictions": predictions(checkpoint)}
        results["evaluations"] = {name: evaluation(name, checkpoint) for name in EVALUATIONS}
    for name, content in (("interface", interface), ("results", results)):
        (folder / f"{name}.json").write_text(json.dumps(content) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
