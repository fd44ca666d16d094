"""Point clouds, drawn as the depth images that their cameras saw."""
