"""Inputs and oracles for the tests, written without the code under test."""
