"""Questions about faults that raise nothing: what is trained, in which order, and from which terms."""
