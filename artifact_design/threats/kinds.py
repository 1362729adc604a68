"""The kinds of threat, by their names in results. Each kind has a robust accuracy of its own."""

NORM_BALL = "digital"
"""Every pixel may change, within a `Linf` or `L2` ball."""

STICKERS = "stickers"
"""The attacker places `Stickers`, and gives them any colours."""

INK_STICKERS = "ink_stickers"
"""The attacker places `Stickers` that are in a palette's colours, or in black and white."""

MASKED_STICKERS = "masked_stickers"
"""The pixels under the user's mask may change: `MaskedStickers`."""
