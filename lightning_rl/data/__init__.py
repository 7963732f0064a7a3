"""From environments to training batches: the dataset, collector, schedule and replay buffer."""
