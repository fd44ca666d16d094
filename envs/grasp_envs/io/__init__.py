"""What cameras give us: depth images, point clouds, masks and calibration, as arrays or in files."""
