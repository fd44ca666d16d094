"""Grasps over HTTP. Read `app` first; `client` is the other end."""
