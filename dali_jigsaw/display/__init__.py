"""What the user sees: progress bars, charts, and text that is safe for a terminal."""
