"""Objects as data: generated, from PyBullet, or from a folder of meshes."""
