"""`grasping serve` and its client, over loopback."""

import base64
import http.client
import json
import socket
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from support import manual
from support.manual import IN_TOTE, TOTE
from support.robots import PANDA_READY, MeetingRobot, bundled
from support.scenes import BOX, POSE, Box, K, render, view

from benchmarks.serving import arm_through_server, running, send_raw, under_load
from grasping import Arm, Cell, Client, DepthView, InputError, Picker, PointCloud, Push, ReplayBuffer, Workspace
from grasping.serve import messages
from grasping.serve.gate import MOST_MEGABYTES
from grasping.serve.sessions import MOST_SESSIONS

TOKEN = "a-token-of-some-length"
JOB = {"grippers": ["parallel_80"], "views": [messages.View.of(view()).model_dump()]}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("served") / "log"


@pytest.fixture(scope="module")
def server(log):
    with running("--log", log) as started:
        yield started


def call(server, path, body=None, **headers):
    """The status and the text."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(server.url + path, data, {"Content-Type": "application/json"} | headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def assert_same(remote, local):
    assert type(remote) is type(local) and remote.warnings == local.warnings
    assert (remote.score, remote.standoff) == pytest.approx((local.score, local.standoff), abs=1e-4)
    np.testing.assert_allclose(remote.T_world_pregrasp, local.T_world_pregrasp, atol=1e-6)


def test_it_predicts_what_the_policy_does(server, policy, gripper):
    depth, (rows, columns) = render()[0], np.indices((480, 640))
    points = np.dstack([(columns - K[0, 2]) / K[0, 0] * depth, (rows - K[1, 2]) / K[1, 1] * depth, depth])
    place = Workspace(yaw=0.3, clear_above=0.1)
    cases = [
        (view(), place),
        (DepthView((depth * 1000).astype(np.uint16), K), None),
        (PointCloud(points[::2, ::2]), None),
    ]
    for seen, workspace in cases:
        remote = Client(server.url).predict(seen, gripper.name, workspace, 2)
        local = policy.predict(seen, gripper, workspace, 2)
        assert len(local) == 2 and remote.warnings == local.warnings
        for pair in zip(remote, local, strict=True):
            assert_same(*pair)
    status, page = call(server, "/")
    assert status == 200 and "decisions/" in page and f'"number">{local[0].score:.2f}<' in page
    assert "http:" not in page and "https:" not in page  # It works offline.
    assert "/pickers/{picker}/report" in json.loads(call(server, "/openapi.json")[1])["paths"]


def test_a_pictured_workspace_goes_to_the_server_in_a_request_or_at_its_start(server, policy, gripper):
    post, wide = Box((0.03, 0.03, 0.05), (-0.06, 0.04)), Box((0.12, 0.12, 0.03))
    workspace = Workspace.from_empty(view([post]))
    local = policy.predict(view([post, BOX]), gripper, workspace, 5, clearance=0.005)
    assert all(BOX.is_under(each.position) for each in local[:2]) and policy.predict(view([post]), gripper)
    workspace.save("table.npz")
    with running("--workspace_file", Path("table.npz").resolve()) as started:
        for url, given in ((server.url, workspace), (started.url, None)):
            remote = Client(url).predict(view([post, BOX]), gripper.name, given, 5, clearance=0.005)
            for pair in zip(remote, local, strict=True):
                assert_same(*pair)
            with Client(url).picker(gripper.name, given) as picker:
                assert picker.next(view([post])) is None and picker.reason.startswith("empty") and picker.left == []
                assert picker.next(view([post, wide])) is None
                assert [box.center for box in picker.left] == [pytest.approx(wide.centre, abs=0.003)]
    status, text = call(server, "/predict", JOB | {"saved_workspace": "AAAA"})
    assert status == 422 and "saved_workspace: it is not a workspace" in text


def test_a_remote_picker_asks_remembers_and_pushes_like_a_local_one(server, policy, gripper):
    options = {"reachable": lambda action: action.yaw < 0, "pushes": True}
    local, wide = Picker(policy, gripper, **options), view([Box((0.1, 0.1, 0.03), (0, 0))])
    with Client(server.url).picker(gripper.name, **options) as remote:
        for seen in (view(), view(), wide):
            assert_same(action := remote.next(seen), local.next(seen))
            remote.report(False)
            local.report(False)
        assert isinstance(action, Push) and remote.next(view([])) is None and remote.reason.startswith("empty")
    with pytest.raises(InputError, match="no such picker"):
        remote.next(view())


def test_a_report_that_is_sent_twice_counts_once(server, log):
    with Client(server.url).picker("parallel_80") as picker:
        before = len(ReplayBuffer.open(log))
        assert BOX.is_under(picker.next(view()).position)
        picker.report(True)
        picker.report(True)
        with pytest.raises(InputError, match="other result"):
            picker.report(False)
    assert len(ReplayBuffer.open(log)) == before + 1


def changed_view(**fields):
    return JOB | {"views": [JOB["views"][0] | fields]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (JOB | {"grippers": [str(Path(__file__).parents[1] / "assets/grippers/parallel_80.urdf")]}, "must be among"),
        (JOB | {"log": "here"}, "log"),
        (JOB | {"top_k": 10**30}, "top_k"),
        (JOB | {"max_tilt": float("nan")}, "max_tilt"),
        (JOB | {"bin": {"center": [0, 0, 0], "size": [9, 9, 9]}}, "inner sides"),
        (JOB | {"workspace": {"size": 40}}, "sides must be"),
        (JOB | {"\ud800": 1}, "body"),
        (changed_view(depth={"dtype": "uint16", "shape": [480, 640], "data": "AAAA"}), "614400 bytes"),
        (changed_view(depth={"dtype": "uint8", "shape": [1], "data": "é"}), "Base64"),
        (changed_view(intrinsics=[[1], [2, 3]]), "intrinsics"),
        (changed_view(pose=(POSE * 2).tolist()), "pose"),
        (changed_view(depth=None), "either depth"),
        (b"[" * 100_000, "body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_a_4xx_that_names_the_cause(server, body, cause):
    status, text = call(server, "/predict", body)
    assert 400 <= status < 500 and cause in text and len(text) < 3000, text[:300]


def test_its_limits_hold(server):
    assert call(server, "/predict", b"{}", **{"Content-Length": str(MOST_MEGABYTES * 10**6 + 1)})[0] == 413
    assert call(server, "/", Host="rebound.example")[0] == call(server, "/", Origin="http://page.example")[0] == 403
    pickers = [Client(server.url).picker("parallel_80") for _ in range(MOST_SESSIONS)]
    assert call(server, "/pickers", {"grippers": ["parallel_80"]})[0] == 429
    for picker in pickers:
        picker.close()


def test_eight_clients_of_which_some_send_rubbish_each_get_their_own_answers(server):
    counts = under_load(server, 96)
    assert counts["own answer"] > 15 and counts["malformed: 422"] and counts["cut off: None"]
    assert not [key for key in counts if "another" in key or ": 5" in key] and send_raw(server.port, b"{}") == 422


def test_any_address_but_loopback_needs_a_token(cli, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it would have listened"))
    assert "needs --token" in cli("serve --host 0.0.0.0").err and "at least 16" in cli("serve --token short").err
    with running("--token", TOKEN) as guarded:
        as_browser = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
        statuses = [call(guarded, "/", Authorization=each)[0] for each in ("", "Bearer é", "Basic !", as_browser)]
        assert statuses == [401, 401, 401, 200] and Client(guarded.url, TOKEN).predict(view(), "parallel_80")


def test_a_large_request_that_is_refused_gets_its_cause_and_no_broken_pipe(server):
    def large(rows, columns):
        return DepthView(np.random.default_rng(0).uniform(0.5, 0.6, (rows, columns)).astype(np.float32), K, POSE)

    with pytest.raises(InputError, match=f"at most {MOST_MEGABYTES} MB"):
        Client(server.url).predict([large(720, 1280)] * 8, "parallel_80")
    with running("--token", TOKEN) as guarded:
        with pytest.raises(InputError, match="send the token"):
            Client(guarded.url, "the-wrong-token-entirely").predict([large(720, 1280)] * 4, "parallel_80")
        schema = json.loads(call(guarded, "/openapi.json", Authorization=f"Bearer {TOKEN}")[1])
    route = schema["paths"]["/predict"]["post"]
    assert route["security"] == [{"HTTPBearer": []}]
    for status in ("422", "4XX"):
        assert route["responses"][status]["content"]["application/json"]["schema"]["$ref"].endswith("/Refusal")
    assert schema["components"]["schemas"]["Refusal"]["properties"]["detail"]["type"] == "string"


def test_a_connection_that_is_kept_open_does_not_wait_for_acknowledgements(cli, monkeypatch):
    options = []

    def run(_, listeners):
        client = http.client.HTTPConnection(*listeners[0].getsockname())
        client.connect()
        with listeners[0].accept()[0] as accepted:
            options.append(accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
        client.close()

    monkeypatch.setattr("uvicorn.Server.run", run)
    assert cli("serve --port 0").status == 0 and options == [1]


def test_a_report_that_cannot_be_logged_names_the_cause_and_counts_once_when_it_is_sent_again(server, log):
    with Client(server.url).picker("parallel_80") as picker:
        before = len(ReplayBuffer.open(log))
        picker.next(view())
        moved = log.rename(log.with_name("elsewhere"))
        log.write_text("a file in the way")
        with pytest.raises(OSError, match="cannot write its log"):
            picker.report(True)
        log.unlink()
        moved.rename(log)
        picker.report(True)
        picker.report(True)
    assert len(ReplayBuffer.open(log)) == before + 1


def test_leaving_a_picker_whose_server_is_gone_raises_only_the_first_error(server):
    with (
        pytest.raises(InputError, match="no such picker") as raised,
        Client(server.url).picker("parallel_80") as picker,
    ):
        picker.close()  # A server that has been restarted has forgotten it just so.
        picker.next(view())
    assert "next" in [frame.name for frame in raised.traceback]
    with running() as short_lived:
        orphan = Client(short_lived.url).picker("parallel_80")
    with pytest.raises(KeyError), orphan:
        raise KeyError


@pytest.mark.slow
def test_the_arm_empties_a_tote_through_the_server_and_its_log_fine_tunes_a_policy(cli, tmp_path):
    played = arm_through_server(tmp_path, seed=100, objects=2)
    assert played["moved"] == 2 and not played["touches"] and played["reason"].startswith("empty")
    assert len(ReplayBuffer.open("arm_log")) == played["picks"]
    flags = "--learn_only --load_checkpoint shipped --load_replay_buffer arm_log --epoch 1 --iter_per_epoch 2"
    assert cli(f"train {flags}").status == 0 and '"samples": 128' in Path("exp/default/metrics.jsonl").read_text()


def test_with_an_arm_it_plans_what_a_cell_does_and_the_client_runs_the_loop(server, policy, tmp_path):
    source, destination = TOTE.declared(clear_above=0.14), Workspace.bin((0, 0.45, 0), (0.4, 0.3, 0.14))
    with pytest.raises(InputError, match="Start it with --arm"):
        Client(server.url).cell(source, destination)

    arm, tote, aside = Arm.load(bundled("panda")), manual.Cell(IN_TOTE, TOTE), (-1.4, *PANDA_READY[1:])
    local = Cell(policy, arm, source, destination, speed=0.8).plan(tote.view(), aside)
    with running("--arm", bundled("panda"), "--log", tmp_path / "log") as with_arm:
        client = Client(with_arm.url)
        with client.cell(source, destination, speed=0.8) as cell:
            remote = cell.plan(tote.view(), dict(zip(arm.joint_names, aside, strict=True)))
            assert_same(remote.grasp, local.grasp)
            assert remote.grasp.held.size == pytest.approx(local.grasp.held.size)
            np.testing.assert_allclose(remote.steps[1].positions, local.steps[1].positions, atol=1e-4)
            with pytest.raises(InputError, match="7 finite numbers"):
                cell.plan(tote.view(), [0, 0])
            with pytest.raises(InputError, match="not the action that was given last"):
                cell.report(True)
            assert [step.max_force for step in remote.steps] == [step.max_force for step in local.steps]
            robot = MeetingRobot(tote, PANDA_READY, "place")
            assert cell.run(robot, tote.view) == 3 and cell.reason.startswith("empty") and robot.stop is not None
        with pytest.raises(InputError, match="no such cell"):
            cell.plan(tote.view(), aside)
        with pytest.raises(InputError, match="out of the arm's reach"):
            client.cell(source, Workspace.bin((0, 2, 0), (0.4, 0.3, 0.14)))
    assert len(ReplayBuffer.open(tmp_path / "log")) == 3
