"""A reimplementation of VGN's clutter benchmark (Breyer et al., 2020), with GIGA's noisy view (Jiang et al., 2021).

It has a world of its own, and meets the policy only through the public API. docs/evaluation.md lists its rules.
"""
