"""What the population P is: a stated tree, or trees on learned parts with a location and scale."""
