"""What scores actions and learns to: the protocols, the architectures, and their files."""
