"""From a sample to upright RGB pixels with Pillow. This route defines what a puzzle shows."""
