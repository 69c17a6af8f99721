"""A live camera: its sources, labels as it happens, and recording a data set."""
