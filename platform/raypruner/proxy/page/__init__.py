"""The local page that `raypruner show` opens."""
