"""The same puzzles from a torch DataLoader, with Pillow and no DALI."""
