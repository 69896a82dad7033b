"""Computing and storing the hidden states that heads train on."""
