"""How a hand works, from its geometry and joints alone. Names play no part. Start reading at `hand`."""
