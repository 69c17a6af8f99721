"""Intel's Loihi 2. `hw.loihi.deployment.deploy` does the whole job; see docs/loihi.md."""
