"""Measuring policies on seeded scenes. Start with `run`, which has `play` play them and `summary` count."""
