"""From propagations to probabilities, cross sections and rates."""
