"""Seeded damage to bytes, for fuzzing."""


def damaged(data, pieces, chance, most=3):
    for _ in range(chance.randint(1, most)):
        at = chance.randrange(len(data) + 1)
        data = data[:at] + chance.choice([b"", *pieces]) + data[at + chance.choice([0, 0, 1, 3]) :]
    return data


def fragments(data, chance):
    """The data as the network might deliver it."""
    cuts = sorted(chance.randrange(len(data) + 1) for _ in range(chance.choice([0, 1, 3, 40])))
    pieces = (data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True))
    return [piece for piece in pieces if piece]
