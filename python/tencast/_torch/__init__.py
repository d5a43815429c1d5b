"""PyTorch's modules as models. Only these modules import PyTorch, and only when it is used."""
