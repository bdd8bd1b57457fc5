"""The convoy dialect: its ops, types, layouts and graphs."""
