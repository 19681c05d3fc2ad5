"""Running a recorded task again, to see whether it still goes the same way."""
