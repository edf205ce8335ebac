"""Binary outcomes, from a model that gives probabilities, or only points or a yes or no."""
