"""Which labels are known, and how the labelled rows represent the rest."""
