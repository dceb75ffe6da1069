"""Small parts that every other layer uses."""
