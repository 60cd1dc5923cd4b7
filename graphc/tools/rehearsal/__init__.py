"""`graphc rehearse`: a script runs on the CPU, and each call is examined as a GPU would meet it."""
