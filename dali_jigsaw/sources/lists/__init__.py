"""Files that list images or shards: text, CSV, JSON and NumPy."""
