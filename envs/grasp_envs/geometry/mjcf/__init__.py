"""MuJoCo's MJCF files, turned into URDF. Only the converting process imports MuJoCo."""

from grasp_envs.geometry.sandbox import Converter

MJCF = Converter(
    module="grasp_envs.geometry.mjcf.conversion",
    task="compile as MJCF",
    cpu_seconds=20,
    memory_mb=2000,
    advice="Give the hand's own file rather than a whole scene, or decimate its meshes.",
)
