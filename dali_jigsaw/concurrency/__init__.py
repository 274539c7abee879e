"""Threads, waits and per-process state."""
