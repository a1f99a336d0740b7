"""One module for each universal method."""
