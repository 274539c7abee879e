"""The Context Free Network and its trunks."""
