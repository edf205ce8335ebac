"""What accumulates across windows: change points, tests of degradation, and the error budget."""
