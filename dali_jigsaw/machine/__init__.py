"""The cores, memory and devices that this process may use."""
