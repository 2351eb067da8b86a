"""What any party may know: wire formats, kinds of input, networks and training."""
