"""Windows, maturity, running the checks, and the advice."""
