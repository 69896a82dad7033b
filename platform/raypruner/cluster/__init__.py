"""Starting, joining and sizing Ray clusters."""
