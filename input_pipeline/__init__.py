"""From a data set as published to batches on the device."""
