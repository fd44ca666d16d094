"""The training run. Start reading at `loop`."""
