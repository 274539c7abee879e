"""`dali-jigsaw pack`: its flags are in command.py, and its work is beside that."""
