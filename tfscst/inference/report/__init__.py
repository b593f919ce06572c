"""Shows an evaluation photo by photo: as one web page, or as the rows of a table."""
