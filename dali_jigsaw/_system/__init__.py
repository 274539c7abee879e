"""The machine, its files and its terminal. Nothing here knows about puzzles."""
