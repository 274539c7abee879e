"""Read and write files and URLs, whatever they hold."""
