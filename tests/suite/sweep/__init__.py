"""The exact sweep: seeded problems on whole numbers, whose results must be equal bit for bit."""
