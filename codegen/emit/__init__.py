"""What the writers of C, CUDA C and OpenCL C have in common."""
