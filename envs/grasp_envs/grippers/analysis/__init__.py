"""Working out how a hand closes, from its geometry and joints alone. Names play no part. Start reading at `hand`."""
