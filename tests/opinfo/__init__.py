"""Runs PyTorch's database of operators and sample inputs through dy2st."""
