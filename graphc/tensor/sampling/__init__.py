"""Random streams and their distributions, which `graphc.random` and `T.shared_randomstreams` export."""
