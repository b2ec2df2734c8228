"""Reading a user's table, and writing CSV."""
