"""Measuring policies on seeded scenes."""
