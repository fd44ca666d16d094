"""The physics. Of these modules only `bullet` imports pybullet, and only when a client is made."""
