"""Times programs under eager, torch.compile and dy2st. See `./dev bench --help`."""
