"""Where samples come from. A source gives bytes or pixels for an index, and decodes nothing."""
