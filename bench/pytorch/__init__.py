"""tilecast as the back end of PyTorch, beside eager mode and the default torch.compile."""
