from setuptools import setup

NAME = "grasping_ros"

setup(
    name=NAME,
    version="0.1.0",
    packages=[NAME],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", ["launch/grasping.launch.xml"]),
        (f"share/{NAME}/config", ["config/tote.yaml"]),
    ],
    entry_points={"console_scripts": [f"node = {NAME}.node:main"]},
)
