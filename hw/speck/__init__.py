"""SynSense's Speck, which is programmed through sinabs."""
