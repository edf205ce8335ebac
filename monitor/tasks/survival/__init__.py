"""Time to an event, with censoring and competing events, from a model that gives the risk by a horizon."""
