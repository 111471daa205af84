"""The maths of learning, as pure functions of tensors."""
