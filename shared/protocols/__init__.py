"""What travels between a client and a classifier API: tensors, scores and answers."""
