"""What every part shares: periods, rows, the records, errors and wording."""
