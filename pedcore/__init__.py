"""What both detectors stand on: boxes, the miss rate, the training loop, stored models."""
