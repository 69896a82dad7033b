"""Steps of agent runs, and the files that hold them."""
