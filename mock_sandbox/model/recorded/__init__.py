"""`RecordedModel`, which records a model's replies in a cassette and replays them.

`model` joins the two sides. `recorder` and `upstream` record. `player` replays, with `variables` (what may differ
between runs), `pairing` (whether it differs as it may) and `difference` (how to say that it does not). Both sides use
`content` (a request, as it is compared), `response`, `keys` and `cassette` (the file).
"""
