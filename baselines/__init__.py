"""Models without spikes, which the spiking ones are compared with."""
