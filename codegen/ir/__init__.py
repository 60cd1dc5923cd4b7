"""The intermediate representation: scalar expressions, kernels over them, and tasks."""
