"""Inputs, oracles and checks for the tests. The oracles are written without the code under test."""
