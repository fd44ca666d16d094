"""The training run: settings, collection, learning, and the run folder."""
