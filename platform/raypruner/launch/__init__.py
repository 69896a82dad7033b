"""Starting an agent behind the proxy, for `raypruner run`."""
