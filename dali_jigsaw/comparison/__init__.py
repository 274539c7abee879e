"""Time loaders against each other, and check that they give the same puzzles."""
