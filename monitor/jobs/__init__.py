"""What a user asks for: audit, check, backtest, export, compare, review, init and demo."""
