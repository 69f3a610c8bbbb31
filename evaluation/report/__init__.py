"""The night's figures for people: a page, and a few lines for the terminal."""
