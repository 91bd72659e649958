"""What passes between the driver and its workers: messages, arrays and code."""
