"""A user's own `torch.nn.Module` as the network."""
