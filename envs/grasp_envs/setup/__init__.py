"""Finding the table and the bin in views, and checking a calibration against them."""
