"""Writers of skeleton clips, whose files the readers read back unchanged."""
