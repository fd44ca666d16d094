"""From levelled depth images to a `Capture`: a height map, and the space that was seen to be free."""
