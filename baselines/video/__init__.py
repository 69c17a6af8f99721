"""NeuroIV's four video networks, and the model that trains them."""
