"""From surveyed images to a `Capture`. `fuse` is the way in."""
