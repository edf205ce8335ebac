"""Which labels are known, and how the labelled rows stand for the rest."""
