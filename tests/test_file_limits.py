"""Small files that would take gigabytes or never end are refused, and their modest kin are read."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import trimesh
from support.hands import jaws, link, save

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.objects.folder import load_object
from grasping import Gripper, InputError

BALL = trimesh.creation.icosphere(4, 0.01)  # 5,120 triangles.


def glb(edit, mesh=BALL):
    data = mesh.export(file_type="glb")
    end = 20 + int.from_bytes(data[12:16], "little")
    header = json.loads(data[20:end])
    edit(header)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 4)
    lengths = struct.pack("<III", 2, 20 + len(text) + len(data) - end, len(text))
    Path("shape.glb").write_bytes(b"glTF" + lengths + b"JSON" + text + data[end:])
    return Path("shape.glb")


def in_a_row(copies):
    nodes = [{"mesh": 0, "translation": [0.03 * number, 0, 0]} for number in range(copies)]
    return lambda header: header.update(nodes=nodes, scenes=[{"nodes": list(range(copies))}])


def in_a_chain(header):
    header.update(nodes=[{"children": [number + 1]} for number in range(500)] + [{"mesh": 0}], scenes=[{"nodes": [0]}])


def with_repeated_primitives(header):
    header["meshes"][0]["primitives"] *= 1000


def with_repeated_primitives_unplaced(header):
    header["meshes"].append({"primitives": header["meshes"][0]["primitives"] * 999})


def with_gpu_instances(header):
    header["accessors"].append({"count": 8000, "type": "VEC3", "componentType": 5126})
    extension = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": len(header["accessors"]) - 1}}}
    header.update(nodes=[{"mesh": 0, "extensions": extension}], scenes=[{"nodes": [0]}])


def as_points_in_a_row(header):
    header["meshes"][0]["primitives"][0]["mode"] = 0
    in_a_row(8000)(header)


@pytest.mark.parametrize(
    ("edit", "limit"),
    [
        (in_a_row(8000), "40,960,000 triangles; the limit is 5,000,000"),
        (with_gpu_instances, "40,960,000 triangles; the limit is 5,000,000"),
        (with_repeated_primitives, "5,120,000 triangles; the limit is 5,000,000"),
        (with_repeated_primitives_unplaced, "5,120,000 triangles; the limit is 5,000,000"),
        (as_points_in_a_row, "20,496,000 vertices; the limit is 15,000,000"),
        (in_a_row(20_001), "the limit is 20,000"),
        (in_a_chain, "the limit is 100 levels"),
    ],
)
def test_a_glb_is_measured_before_it_is_read(edit, limit, monkeypatch):
    path = glb(edit)
    monkeypatch.delattr(trimesh, "load_scene")
    with pytest.raises(InputError, match=limit):
        load_object(path, "shape")


def doubling_dae(doublings, mesh=BALL):
    """Each node places the one before it twice, 30 mm apart."""
    text = mesh.export(file_type="dae").decode()
    geometry = text.split('<geometry id="')[1].split('"')[0]
    nodes = f'<node id="n0"><instance_geometry url="#{geometry}"/></node>'
    for number in range(doublings):
        once = f'<instance_node url="#n{number}"/>'
        nodes += f'<node id="n{number + 1}">{once}<node><translate>0.03 0 0</translate>{once}</node></node>'
    scenes = f'<visual_scene id="scene"><node><instance_node url="#n{doublings}"/></node></visual_scene>'
    before, after = text.split("<library_visual_scenes>")[0], text.split("</library_visual_scenes>")[1]
    libraries = f"<library_nodes>{nodes}</library_nodes><library_visual_scenes>{scenes}</library_visual_scenes>"
    Path("shape.dae").write_text(before + libraries + after)
    return Path("shape.dae")


@pytest.mark.parametrize(("doublings", "limit"), [(11, "10,485,760 triangles"), (40, "the limit is 20,000")])
def test_a_dae_is_measured_before_it_is_unfolded(doublings, limit, monkeypatch):
    monkeypatch.delattr(trimesh, "load_scene")
    with pytest.raises(InputError, match=limit):
        load_object(doubling_dae(doublings), "shape")


def test_a_few_instances_are_all_read():
    cube = trimesh.creation.box([0.02] * 3)
    for path in (glb(in_a_row(2), cube), doubling_dae(1, cube)):
        size = np.ptp(all_vertices(load_object(path, "pair").pieces), axis=0)
        assert sorted(size) == pytest.approx([0.02, 0.02, 0.05], abs=1e-4)


def test_a_urdf_may_not_place_a_mesh_without_end():
    shapes = '<collision><geometry><mesh filename="ball.stl"/></geometry></collision>' * 2000
    with pytest.raises(InputError, match="2,001 shapes; the limit is 2,000"):
        load_object(save(link("body", (0.02, 0.02, 0.02), extra=shapes)), "body")


def macros(first, doublings):
    text = f'<xacro:macro name="m0">{first}</xacro:macro>'
    text += "".join(f'<xacro:macro name="m{n + 1}"><xacro:m{n}/><xacro:m{n}/></xacro:macro>' for n in range(doublings))
    return f"{text}<xacro:m{doublings}/>"


def properties(doublings):
    text = '<xacro:property name="p0" value="word"/>'
    text += "".join(f'<xacro:property name="p{n + 1}" value="${{p{n} + p{n}}}"/>' for n in range(doublings))
    return f'{text}<link name="${{p{doublings}}}"/>'


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        (macros("", 60), "5 s of CPU time"),
        ("""<link name="${'word' * 10**10}"/>""", "500 MB of memory"),
        (properties(22), "10 MB of URDF"),
        ('<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>', "100 levels"),
    ],
    ids=["time", "memory", "size", "recursion"],
)
def test_a_xacro_that_runs_away_is_refused(body, limit):
    Path("hand.xacro").write_text(f'<robot name="hand" xmlns:xacro="http://www.ros.org/wiki/xacro">{body}</robot>')
    with pytest.raises(InputError, match=f"the limit is {limit}"):
        Gripper.load("hand.xacro")


def test_deeply_nested_xml_is_refused():
    with pytest.raises(InputError, match="the limit is 100 levels"):
        Gripper.load(save(jaws() + "<a>" * 100_000 + "</a>" * 100_000))
    text = doubling_dae(0).read_text()
    Path("shape.dae").write_text(
        text.replace("<node>", "<node>" * 5000).replace("</node></v", "</node>" * 5000 + "</v")
    )
    with pytest.raises(InputError, match="the limit is 100 levels"):
        load_object(Path("shape.dae"), "shape")


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 10**5, "a = " + "{a = " * 10**5, "a." * 10**5 + "a = 1", "[" + '"a".' * 10**5 + "a]"],
    ids=["arrays", "tables", "a dotted key", "a dotted table"],
)
def test_a_deeply_nested_description_is_refused(text):
    Path("hand.toml").write_text(text)
    with pytest.raises(InputError, match="the limit is 100 levels"):
        Gripper.load("hand.toml")


def test_dots_and_brackets_in_strings_and_comments_are_not_nesting():
    name = "[." * 200
    Path("hand.toml").write_text(f"# it's {name}\nurdf = '{save(jaws())}'\nname = \"{name}\"\n")
    assert Gripper.load("hand.toml").name == name
