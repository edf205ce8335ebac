"""Tables that are joined to the predictions: outcomes, events, measurements and reviews."""
