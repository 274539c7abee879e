"""What is done with a pretrained model: export its trunk, and probe its features."""
