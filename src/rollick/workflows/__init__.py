"""What the commands and the public functions do: one module or package for each verb."""
