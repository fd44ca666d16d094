"""A simulated cell, in which a user can try an arm before owning it. Start at `simulation.SimulatedCell`."""
