"""`arena detect`: any detector on the user's own texts."""
