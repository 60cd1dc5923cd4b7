"""The primitives. Everything in `graphc.tensor` is written over these, and so runs on every device."""
