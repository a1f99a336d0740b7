"""Model interfaces, and the inference models derived from them."""
