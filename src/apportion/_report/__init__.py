"""Views of a plan, an explanation, a difference or a simulation. They decide nothing."""
