"""Raw tables, numbers and size limits."""
