"""Stored spans in the shapes that leave Lusser. Export writes them; importers read them back."""
