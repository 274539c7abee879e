"""JigsawLoader: epochs, ranks, resume and bad samples, over either backend."""
