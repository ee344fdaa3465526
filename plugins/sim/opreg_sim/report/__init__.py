"""`opreg simulate --report`: each process keeps a journal, and the command sums them up at the end."""
