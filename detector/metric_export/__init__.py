"""Exports a run's events to TensorBoard or MLflow. Needs no torch."""
