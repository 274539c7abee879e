"""Compile the sources in plugins/ on first use."""
