"""Where images and foreign word grids come from. `opening.open_source` is the way in."""
