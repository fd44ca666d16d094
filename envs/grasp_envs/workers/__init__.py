"""Running jobs in other processes, over pipes or Ray."""
