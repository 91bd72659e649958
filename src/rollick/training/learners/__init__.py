"""Several learners. The leader is the Trainer, which decides everything, and the followers do as it says."""
