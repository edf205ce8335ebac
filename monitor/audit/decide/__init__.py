"""The evaluation of a run of rows, its advice, and when updates are tried."""
