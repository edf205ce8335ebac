"""What every statistic builds on: findings, patients, outcomes, estimates, logistic fits and feature encoding."""
