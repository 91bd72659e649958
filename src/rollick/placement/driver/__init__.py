"""Starts and watches workers, in the trainer's process."""
