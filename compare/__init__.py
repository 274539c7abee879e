"""The benchmark suite: `make bench`. It writes the figures in docs/performance.md."""
