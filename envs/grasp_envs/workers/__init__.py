"""Running jobs in other processes, over pipes or Ray. Start reading at `pool`."""
