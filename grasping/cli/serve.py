"""`grasping serve` checks its flags, loads the policy and the grippers, and runs `grasping.serve.app`."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from loky import cpu_count

from grasp_envs.errors import require
from grasp_envs.grippers.catalog import with_distinct_names
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.setup.workspace import Workspace
from grasping.cli.arm_flags import ArmFlags, Origin
from grasping.cli.common import parse
from grasping.planner.policy import Policy
from grasping.replay.logbook import ReplayBuffer
from grasping.serve.app import make_app
from grasping.serve.gate import MOST_REQUESTS, is_loopback
from grasping.simulators import warned_about

_SHORTEST_TOKEN = 16  # [characters] Guesses are not limited in number, so a token must be too long to guess.


@dataclass(frozen=True, kw_only=True)
class Serve(ArmFlags):
    """Answer requests for grasps over HTTP."""

    host: str = "127.0.0.1"
    """Any address but loopback needs a token."""
    port: int = 8000
    """0 takes a free one."""
    token: str | None = None
    """A secret that every request must carry. By default GRASPING_TOKEN, which the list of processes does not show."""
    gripper: tuple[str, ...] = ()
    """Files of your own grippers, which requests may then name beside the built-in ones. The first goes on --arm."""
    base_pose: Origin | None = None
    """The pose of the arm's base in the world frame, in the form of --tool_pose."""
    workspace_file: Path | None = None
    """A workspace that `grasping workspace` wrote, for the requests that give none."""
    load_checkpoint: str | None = None
    """A run, or a .pth or .onnx file. By default the shipped policy."""
    model: str | None = None
    """The package.module:Class of a checkpoint that was trained with --model."""
    log: Path | None = None
    """A replay folder that gets every attempt that is reported."""
    concurrency: int = min(cpu_count(), 8)
    """Decisions at a time. Further requests wait."""


def serve(arguments: Sequence[str]) -> None:
    flags = parse(Serve, "serve", arguments)
    token = _checked_token(flags)
    require(0 <= flags.port < 2**16, f"--port must be from 0 to 65535, not {flags.port}.")
    require(1 <= flags.concurrency <= MOST_REQUESTS, f"--concurrency must be from 1 to {MOST_REQUESTS}.")
    grippers = with_distinct_names([warned_about(Gripper.load(source)) for source in flags.gripper])
    workspace = Workspace.load(flags.workspace_file) if flags.workspace_file else None
    is_about_arm = flags.xacro_args or flags.tool_link or flags.tool_pose or flags.base_pose
    require(flags.arm or not is_about_arm, "--xacro_args, --tool_link, --tool_pose and --base_pose need --arm.")
    arm = flags.load_arm(grippers[0] if grippers else None, flags.base_pose) if flags.arm else None
    policy = Policy.load(flags.load_checkpoint, model=flags.model)
    is_ipv6 = ":" in flags.host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    with socket.create_server((flags.host, flags.port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a kept connection waits 40 ms each time.
        log = ReplayBuffer.open(flags.log).path if flags.log else None
        policy.warm_up()  # The first request then does not wait for the compiler.
        app = make_app(policy, grippers, token, log, flags.concurrency, workspace, arm)
        host = f"[{flags.host}]" if is_ipv6 else flags.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")).run([listener])


def _checked_token(flags: Serve) -> str | None:
    """Take the token from the flag or the environment. Only a server on loopback may do without one."""
    token = flags.token
    if token is None:
        token = os.environ.get("GRASPING_TOKEN") or None
    require(token or is_loopback(flags.host), f"--host {flags.host} is not loopback, so it needs --token.")
    is_usable = token is None or (len(token) >= _SHORTEST_TOKEN and all("!" <= letter <= "~" for letter in token))
    require(is_usable, f"a token needs at least {_SHORTEST_TOKEN} ASCII characters, and no spaces.")
    return token
