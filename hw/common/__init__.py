"""What deploying to any chip takes: lowering a network, calibrating it and tuning it."""
