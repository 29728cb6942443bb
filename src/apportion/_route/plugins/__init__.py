"""The filters, scorers and picker plugins that a scheduler profile is made of."""
