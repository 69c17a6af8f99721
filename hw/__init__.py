"""Hardware: the Loihi chip and DAVIS cameras."""
