"""The network, its inputs, and its files."""
