"""Each option that has a flag, declared once. Nothing here imports torch, so --help is quick."""
