"""From depth images to an observation, for simulated and real cameras alike."""
