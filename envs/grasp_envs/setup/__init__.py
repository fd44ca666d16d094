"""Finding the table and the bin where they were not declared, and checking a calibration. Start at `survey.survey`."""
