"""The rules of Kueue's webhooks. `plan`, `audit` and our own webhook all read them here."""
