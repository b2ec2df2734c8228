"""Running a user's simulator, and storing its runs."""
