"""Choosing victims: classical preemption, and preemption under fair sharing."""
