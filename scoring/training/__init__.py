"""What each model is taught, from which rows, and what validation then chooses."""
