"""From counts to estimates and confidence radii, in the unit box."""
